// Stands in for libze_loader.so.1: its management interface. That has handles of its own, for whole
// cards, and each card has two of the devices as its tiles.
#include <array>
#include <cstring>

#include "xpu/machine.h"

namespace sim = rollcast::simulator;
using namespace rollcast::xpu_double;

struct _zes_mem_handle_t {  // NOLINT(bugprone-reserved-identifier)
  int physical;
};

namespace {

constexpr std::size_t kTiles = 2;
constexpr std::size_t kUsedByTheDriver = 1 << 20;

_ze_driver_handle_t manager;
std::array<_ze_device_handle_t, sim::kDevices / kTiles> cards;
std::array modules = []() noexcept {
  std::array<_zes_mem_handle_t, sim::kDevices> all{};
  for (int physical = 0; auto& one : all) one.physical = physical++;
  return all;
}();

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ze_result_t zesInit(std::uint32_t flags) {
  return status(flags == 0 && !machine_has("no-sysman"), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

ze_result_t zesDriverGet(std::uint32_t* count, ze_driver_handle_t* drivers) {
  return give({&manager}, count, drivers);
}

ze_result_t zesDriverGetDeviceByUuidExp(ze_driver_handle_t driver, zes_uuid_t uuid,
                                        ze_device_handle_t* card, std::uint8_t* is_tile,
                                        std::uint32_t* tile) {
  for (std::size_t physical = 0; physical < modules.size(); ++physical) {
    if (std::memcmp(uuid.id, uuid_of(modules[physical].physical).id, sizeof uuid.id) != 0) continue;
    *card = &cards.at(physical / kTiles);
    *is_tile = 1;
    *tile = physical % kTiles;
    return status(driver == &manager);
  }
  return status(false);
}

ze_result_t zesDeviceEnumMemoryModules(ze_device_handle_t card, std::uint32_t* count,
                                       zes_mem_handle_t* found) {
  for (std::size_t i = 0; i < cards.size(); ++i) {
    if (card == &cards[i])
      return give({&modules.at(kTiles * i), &modules.at(kTiles * i + 1)}, count, found);
  }
  return status(rule(false, "giving sysman a device that is not its own"));
}

ze_result_t zesMemoryGetProperties(zes_mem_handle_t memory, zes_mem_properties_t* properties) {
  properties->onSubdevice = 1;
  properties->subdeviceId = static_cast<std::uint32_t>(memory->physical) % kTiles;
  properties->location = ZES_MEM_LOC_DEVICE;
  return status(properties->stype == ZES_STRUCTURE_TYPE_MEM_PROPERTIES);
}

ze_result_t zesMemoryGetState(zes_mem_handle_t memory, zes_mem_state_t* state) {
  state->size = sim::settings().memory_bytes + kUsedByTheDriver;
  state->free = machine_has("blind") ? state->size : sim::free_bytes(memory->physical);
  return status(state->stype == ZES_STRUCTURE_TYPE_MEM_STATE);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
