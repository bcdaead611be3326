// Stands in for libze_loader.so.1: its devices, contexts and command lists.
#include <array>
#include <cstdlib>
#include <cstring>
#include <list>

#include "simulator/state.h"
#include "xpu/machine.h"

namespace sim = rollcast::simulator;
using namespace rollcast::xpu_double;

struct _ze_command_list_handle_t {  // NOLINT(bugprone-reserved-identifier)
  ze_context_handle_t context;
  sim::Queue queue;
};

namespace {

constexpr std::uint32_t kCopyEngine = 1;

_ze_driver_handle_t the_driver;
std::atomic<bool> is_started = false;

std::vector<ze_device_handle_t> visible_devices() {
  static std::array all = [] {
    std::array<_ze_device_handle_t, sim::kDevices> devices{};
    for (int physical = 0; auto& device : devices) device.physical = physical++;
    return devices;
  }();
  std::vector<ze_device_handle_t> visible;
  for (const int physical : sim::visible_devices("ZE_AFFINITY_MASK")) {
    visible.push_back(&all.at(static_cast<std::size_t>(physical)));
  }
  return visible;
}

}  // namespace

bool rollcast::xpu_double::machine_has(std::string_view trait) {
  const char* traits = std::getenv("XPU_DOUBLE");  // NOLINT(concurrency-mt-unsafe)
  return traits != nullptr && std::string_view(traits).find(trait) != std::string_view::npos;
}

// As a real one: the vendor, the model, the place on the bus, and then zeros.
ze_device_uuid_t rollcast::xpu_double::uuid_of(int physical) {
  return {{0x86, 0x80, 0x0b, 0xe2, 0, 0, 0, 0, static_cast<std::uint8_t>(0x30 + physical)}};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ze_result_t zeInit(std::uint32_t flags) {
  is_started = flags == ZE_INIT_FLAG_GPU_ONLY && !visible_devices().empty();
  return status(is_started, ZE_RESULT_ERROR_UNINITIALIZED);
}

ze_result_t zeDriverGet(std::uint32_t* count, ze_driver_handle_t* drivers) {
  return is_started ? give({&the_driver}, count, drivers) : ZE_RESULT_ERROR_UNINITIALIZED;
}

ze_result_t zeDeviceGet(ze_driver_handle_t driver, std::uint32_t* count,
                        ze_device_handle_t* devices) {
  return driver == &the_driver ? give(visible_devices(), count, devices) : status(false);
}

ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t* properties) {
  if (sim::strikes(sim::Fault::identify, device->physical)) return ZE_RESULT_ERROR_DEVICE_LOST;
  const bool is_integrated = device->physical == 0 && machine_has("integrated");
  properties->type = ZE_DEVICE_TYPE_GPU;
  properties->flags = is_integrated ? unsigned{ZE_DEVICE_PROPERTY_FLAG_INTEGRATED} : 0U;
  properties->uuid = machine_has("no-uuid") ? ze_device_uuid_t{} : uuid_of(device->physical);
  std::strncpy(properties->name, "A double of an Intel GPU", sizeof properties->name);
  return status(properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
}

ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t /*device*/, std::uint32_t* count,
                                        ze_device_memory_properties_t* memories) {
  return give({{.stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES,
                .totalSize = sim::settings().memory_bytes}},
              count, memories);
}

ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t /*device*/,
                                                   std::uint32_t* count,
                                                   ze_command_queue_group_properties_t* groups) {
  const ze_command_queue_group_properties_t copies{
      .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
      .flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY,
      .numQueues = 1};
  std::vector all(kCopyEngine + 1, copies);
  all[0].flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
  return give(all, count, groups);
}

// SYCL's, and the one that Rollcast makes without SYCL, last as long as the process.
ze_result_t zeContextCreate(ze_driver_handle_t driver, const ze_context_desc_t* wanted,
                            ze_context_handle_t* context) {
  static auto& contexts = *new std::list<_ze_context_handle_t>;
  const sim::Locked lock;
  *context = &contexts.emplace_back();
  sim::tally("context");
  return status(driver == &the_driver && wanted->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC);
}

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t* wanted,
                                         ze_command_list_handle_t* list) {
  if (wanted->stype != ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC || wanted->index != 0)
    return status(false);
  rule(wanted->flags == ZE_COMMAND_QUEUE_FLAG_IN_ORDER, "a stream whose copies run in any order");
  rule(wanted->mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, "a stream that makes its caller wait");
  rule(wanted->ordinal == kCopyEngine, "a stream that competes with the engine's kernels");
  *list = new _ze_command_list_handle_t{context, sim::Queue(device->physical)};
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void* to, const void* from,
                                          std::size_t bytes, ze_event_handle_t /*signal*/,
                                          std::uint32_t /*waits*/, ze_event_handle_t* /*events*/) {
  const std::array sides = {context_of(to), context_of(from)};
  for (ze_context_handle_t side : sides) {
    if (!rule(side == nullptr || side == list->context, "copying memory of another context"))
      return status(false);
  }
  return status(
      rule(bytes > 0 && sides != decltype(sides){}, "a copy that touches no device memory") &&
      list->queue.copy(to, sides[0] != nullptr, from, sides[1] != nullptr, bytes));
}

ze_result_t zeCommandListHostSynchronize(ze_command_list_handle_t list, std::uint64_t timeout) {
  rule(timeout == UINT64_MAX, "a wait that may end before the copies do");
  return status(list->queue.wait(), ZE_RESULT_ERROR_DEVICE_LOST);
}

ze_result_t zeCommandListDestroy(ze_command_list_handle_t list) {
  delete list;
  return ZE_RESULT_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
