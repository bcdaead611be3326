// Stands in for libhccl.so, whose calls block and cannot be aborted.
//
// It reads a config as bytes, at the documented offsets, and adds each field to the total
// "hccl <field> of rank <rank>".
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "device/npu/hccl_abi.h"
#include "npu/context.h"

namespace sim = rollcast::simulator;
using namespace sim::ascend;

namespace {

struct Member {
  int device;
  std::shared_ptr<sim::Clique> clique;
};

std::array<std::atomic<pid_t>, sim::kDevices> joiners;

// The library takes a mode of 0 from its variable.
std::size_t mode_from_variable() {
  const char* value = std::getenv("HCCL_OP_EXPANSION_MODE");  // NOLINT(concurrency-mt-unsafe)
  const std::array<std::string_view, 4> modes = {"", "HOST", "AI_CPU", "AIV"};
  for (std::size_t mode = 1; value != nullptr && mode < modes.size(); ++mode) {
    if (modes[mode] == value) return mode;
  }
  return 0;
}

bool read_config(const char* config, std::uint32_t rank) {
  const auto number = [&](std::size_t offset, std::size_t bytes) {
    std::size_t value = 0;
    std::memcpy(&value, config + offset, bytes);
    return value;
  };
  const auto note = [&](const std::string& field, std::size_t value) {
    sim::tally("hccl " + field + " of rank " + std::to_string(rank), value);
  };
  if (number(0, 8) != 312 || number(8, 4) != 0xf0f0f0f0 || number(12, 4) != 6 ||
      number(16, 8) != 0) {
    return false;
  }
  note("buffer size", number(24, 4));
  note("deterministic", number(28, 4));
  note("name length", ::strnlen(config + 32, 128));
  note("udi length", ::strnlen(config + 160, 128));
  note("expansion mode", number(288, 4) != 0 ? number(288, 4) : mode_from_variable());
  note("traffic class", number(292, 4));
  note("service level", number(296, 4));
  note("world rank", number(300, 4));
  note("job id", number(304, 8));
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
// The id is at the very end, so that one which was cut short is no use.
HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  sim::Clique::make_id(std::span(root->internal).last(sim::Clique::kIdBytes));
  return current_device() >= 0 ? HCCL_SUCCESS : HCCL_E_PARA;
}

HcclResult HcclCommInitRootInfoConfig(std::uint32_t ranks, const HcclRootInfo* root,
                                      std::uint32_t rank, const HcclCommConfig* config,
                                      HcclComm* communicator) {
  const int device = current_device();
  if (device < 0 || rank >= ranks || !read_config(reinterpret_cast<const char*>(config), rank)) {
    return HCCL_E_PARA;
  }
  if (sim::strikes(sim::Fault::join, device)) return HCCL_E_TCP_CONNECT;
  std::atomic<pid_t>& joiner = joiners.at(static_cast<std::size_t>(device));
  if (joiner.exchange(::getpid()) == ::getpid()) sim::violate("two joins at once on one device");
  const auto clique =
      std::make_shared<sim::Clique>(std::span(root->internal).last(sim::Clique::kIdBytes),
                                    static_cast<int>(rank), static_cast<int>(ranks));
  const bool is_complete = clique->await_complete();
  joiner = 0;
  if (!is_complete) return HCCL_E_TIMEOUT;
  *communicator = new Member{device, clique};
  return HCCL_SUCCESS;
}

HcclResult HcclBroadcast(void* memory, std::uint64_t count, HcclDataType type, std::uint32_t root,
                         HcclComm communicator, aclrtStream stream) {
  const Member& member = *static_cast<Member*>(communicator);
  sim::Queue* queue = queue_of(stream);
  const bool is_queued = queue != nullptr && queue->device() == member.device &&
                         type == HCCL_DATA_TYPE_INT8 &&
                         queue->broadcast(member.clique, memory, count, static_cast<int>(root));
  return is_queued ? HCCL_SUCCESS : HCCL_E_PARA;
}

HcclResult HcclCommDestroy(HcclComm communicator) {
  const std::unique_ptr<Member> member(static_cast<Member*>(communicator));
  // A pending broadcast has a share of the clique.
  if (member->clique.use_count() > 1) sim::violate("destroying a communicator that is at work");
  return member->device == current_device() ? HCCL_SUCCESS : HCCL_E_PARA;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
