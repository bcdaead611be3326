// Stands in for libhccl.so, whose calls block and cannot be aborted.
//
// It reads a config as bytes, at the documented offsets, and adds each field to the total
// "hccl <field> of rank <rank>". With HCCL_DOUBLE=beside-engine another process has the default
// ports: 16666 on each device, and those from 60000 on the host.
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

std::string value_of(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

struct Ports {
  std::string device = value_of("HCCL_NPU_SOCKET_PORT_RANGE");
  std::string host = value_of("HCCL_HOST_SOCKET_PORT_RANGE");
  std::string host_base = value_of("HCCL_IF_BASE_PORT");
};

// The library reads them once, for all its users in the process.
const Ports& ports() {
  static const Ports& first_seen = *new Ports;
  return first_seen;
}

bool is_free(const std::string& chosen, std::string_view usual) {
  return value_of("HCCL_DOUBLE") != "beside-engine" || (!chosen.empty() && chosen != usual);
}

// The library takes a mode of 0 from its variable.
std::size_t mode_from_variable() {
  const std::string value = value_of("HCCL_OP_EXPANSION_MODE");
  const std::array<std::string_view, 4> modes = {"", "HOST", "AI_CPU", "AIV"};
  for (std::size_t mode = 1; mode < modes.size(); ++mode) {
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
  if (!is_free(ports().host.empty() ? ports().host_base : ports().host, "60000")) {
    return HCCL_E_UNAVAIL;
  }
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
  if (!is_free(ports().device, "16666")) return HCCL_E_UNAVAIL;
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
