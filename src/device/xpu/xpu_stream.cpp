#include "device/xpu/xpu_stream.h"

#include <algorithm>

namespace rollcast::xpu {
namespace {

// The kernel's driver resets an engine that hangs.
constexpr std::uint64_t kUntilDone = UINT64_MAX;

// One that only copies, if there is one, leaves the others to the engine's kernels.
std::uint32_t engine_for_copies(ze_device_handle_t device) {
  const ze_command_queue_group_properties_t blank{
      .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
  const auto groups =
      list("list its engines", blank, ze().zeDeviceGetCommandQueueGroupProperties, device);
  const auto best = std::ranges::min_element(groups, {}, [](const auto& group) {
    return std::pair((group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) == 0,
                     (group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != 0);
  });
  return static_cast<std::uint32_t>(best - groups.begin());
}

}  // namespace

XpuStream::XpuStream(Gpu gpu)
    : gpu_(std::move(gpu)),
      context_(gpu_.context()),
      may_meet_foreign_memory_(!gpu_.foreign_sycl().empty()) {
  const ze_command_queue_desc_t wanted{.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                       .ordinal = engine_for_copies(gpu_.device),
                                       .flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
                                       .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
  check(ze().zeCommandListCreateImmediate(context_.handle, gpu_.device, &wanted, &list_),
        "make a stream");
}

XpuStream::~XpuStream() {
  ze().zeCommandListHostSynchronize(list_, kUntilDone);
  ze().zeCommandListDestroy(list_);
}

void XpuStream::copy(Direction direction, std::span<const Transfer> transfers) {
  for (const auto& [to, from] : transfers) {
    if (from.empty()) continue;
    if (may_meet_foreign_memory_ && direction != Direction::to_host) require_known(to);
    if (may_meet_foreign_memory_ && direction != Direction::to_device) require_known(from.data());
    check(ze().zeCommandListAppendMemoryCopy(list_, to, from.data(), from.size(), nullptr, 0,
                                             nullptr),
          "copy");
  }
}

void XpuStream::wait() {
  check(ze().zeCommandListHostSynchronize(list_, kUntilDone), "finish a copy");
}

// The driver would take a pointer that it does not know for one to the host.
void XpuStream::require_known(const std::byte* memory) const {
  ze_memory_allocation_properties_t found{.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
  check(ze().zeMemGetAllocProperties(context_.handle, memory, &found, nullptr), "copy");
  if (found.type == ZE_MEMORY_TYPE_UNKNOWN) gpu_.require_the_only_context("copy that memory");
}

}  // namespace rollcast::xpu
