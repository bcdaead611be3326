#include "device/xpu/sysman.h"

#include <bit>

#include "rollcast/error.h"

namespace rollcast::xpu {
namespace {

// Sysman numbers whole cards, and ignores the mask. A GPU may be one tile of its card.
std::vector<zes_mem_handle_t> modules_of(const Gpu& gpu) {
  check(ze().zesInit(0), "start sysman");
  const auto uuid = std::bit_cast<zes_uuid_t>(gpu.properties().uuid);
  for (auto* driver : list("list sysman's drivers", ze_driver_handle_t{}, ze().zesDriverGet)) {
    ze_device_handle_t card = nullptr;
    std::uint8_t is_tile = 0;
    std::uint32_t tile = 0;
    if (ze().zesDriverGetDeviceByUuidExp(driver, uuid, &card, &is_tile, &tile) !=
        ZE_RESULT_SUCCESS) {
      continue;
    }
    auto modules =
        list("list its memory", zes_mem_handle_t{}, ze().zesDeviceEnumMemoryModules, card);
    std::erase_if(modules, [&](zes_mem_handle_t module) {
      zes_mem_properties_t where{.stype = ZES_STRUCTURE_TYPE_MEM_PROPERTIES};
      check(ze().zesMemoryGetProperties(module, &where), "describe its memory");
      return where.location != ZES_MEM_LOC_DEVICE ||
             (is_tile != 0 && where.onSubdevice != 0 && where.subdeviceId != tile);
    });
    return modules;
  }
  return {};
}

std::optional<std::size_t> reported_free_bytes(const Gpu& gpu) {
  std::size_t free = 0;
  std::size_t size = 0;
  try {
    for (zes_mem_handle_t module : modules_of(gpu)) {
      zes_mem_state_t state{.stype = ZES_STRUCTURE_TYPE_MEM_STATE};
      check(ze().zesMemoryGetState(module, &state), "tell its free memory");
      free += state.free;
      size += state.size;
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  // To a process without CAP_PERFMON, some kernels say that all of it is free.
  return free < size ? std::optional(free) : std::nullopt;
}

}  // namespace

std::size_t free_bytes_of(const Gpu& gpu) {
  if (const auto reported = reported_free_bytes(gpu)) return *reported;
  const ze_device_memory_properties_t blank{.stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES};
  std::size_t size = 0;
  for (const auto& memory :
       list("list its memory", blank, ze().zeDeviceGetMemoryProperties, gpu.device)) {
    size += memory.totalSize;
  }
  return size / 10;
}

}  // namespace rollcast::xpu
