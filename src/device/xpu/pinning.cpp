#include "device/xpu/pinning.h"

#include <mutex>

#include "base/fail.h"

namespace rollcast::xpu {
namespace {

template <typename Function>
Function* extension(ze_driver_handle_t driver, const char* name) {
  void* found = nullptr;
  const ze_result_t result = ze().zeDriverGetExtensionFunctionAddress(driver, name, &found);
  return result == ZE_RESULT_SUCCESS ? reinterpret_cast<Function*>(found) : nullptr;
}

#define ROLLCAST_EXTENSION(name) extension<decltype(::name)>(driver, #name)

}  // namespace

Pin pin_in_place(ze_driver_handle_t driver, std::span<const std::byte> host) {
  auto* const pin = ROLLCAST_EXTENSION(zexDriverImportExternalPointer);
  auto* const unpin = ROLLCAST_EXTENSION(zexDriverReleaseImportedPointer);
  auto* const find_pin = ROLLCAST_EXTENSION(zexDriverGetHostPointerBaseAddress);
  if (host.empty() || pin == nullptr || unpin == nullptr || find_pin == nullptr) return {};

  // The driver accepts a second pin without counting it, and then either release ends both.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  void* start = const_cast<std::byte*>(host.data());
  if (void* base = nullptr; find_pin(driver, start, &base) == ZE_RESULT_SUCCESS) {
    fail(Code::unavailable, "Level Zero cannot pin {} bytes: they overlap a pin", host.size());
  }
  const ze_result_t result = pin(driver, start, host.size());
  if (result == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE) return {};
  check(result, fmt::format("pin {} bytes", host.size()));
  return {start, [driver, unpin](void* pinned) { unpin(driver, pinned); }};
}

}  // namespace rollcast::xpu
