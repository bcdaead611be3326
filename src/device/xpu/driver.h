// Level Zero, the driver of Intel's GPUs, loaded at run time. Thread-safe.
#pragma once

#include <string_view>
#include <vector>

#include "base/shared_library.h"
#include "device/xpu/abi.h"

namespace rollcast::xpu {

// clang-format off
#define ROLLCAST_LEVEL_ZERO_FUNCTIONS(X)                                                        \
  X(zeInit) X(zeDriverGet) X(zeDriverGetExtensionFunctionAddress) X(zeDeviceGet)                \
  X(zeDeviceGetProperties) X(zeDeviceGetMemoryProperties)                                       \
  X(zeDeviceGetCommandQueueGroupProperties) X(zeContextCreate) X(zeContextMakeMemoryResident)   \
  X(zeMemAllocDevice) X(zeMemFree) X(zeMemFreeExt) X(zeMemGetAllocProperties)                   \
  X(zeCommandListCreateImmediate) X(zeCommandListAppendMemoryCopy)                              \
  X(zeCommandListHostSynchronize) X(zeCommandListDestroy) X(zesInit) X(zesDriverGet)            \
  X(zesDriverGetDeviceByUuidExp) X(zesDeviceEnumMemoryModules) X(zesMemoryGetProperties)        \
  X(zesMemoryGetState)
// clang-format on

struct LevelZero {
  LevelZero();

  ROLLCAST_LEVEL_ZERO_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
};

// Throws if it is not installed.
const LevelZero& ze();

// Throws "Level Zero cannot `action`: ..." unless `result` is success.
void check(ze_result_t result, std::string_view action);

// Level Zero lists things in two calls: one counts them, and one fills in copies of `blank`.
template <typename Item, typename Function, typename... Owner>
std::vector<Item> list(std::string_view what, const Item& blank, Function function,
                       Owner... owner) {
  std::uint32_t count = 0;
  check(function(owner..., &count, nullptr), what);
  std::vector<Item> items(count, blank);
  if (count > 0) check(function(owner..., &count, items.data()), what);
  items.resize(count);
  return items;
}

}  // namespace rollcast::xpu
