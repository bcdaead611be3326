#include "device/npu/hccl_collective.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>

#include "base/fail.h"
#include "base/limits.h"
#include "device/collective_id.h"
#include "device/npu/hccl_abi.h"

namespace rollcast::npu {
namespace {

// clang-format off
#define ROLLCAST_HCCL_FUNCTIONS(X) \
  X(HcclGetRootInfo) X(HcclCommInitRootInfoConfig) X(HcclBroadcast) X(HcclCommDestroy)
// clang-format on

struct Hccl {
  Hccl() {
    const SharedLibrary library("libhccl.so", "HCCL");
    ROLLCAST_HCCL_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  }

  ROLLCAST_HCCL_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
};

const Hccl& hccl() {
  static const Hccl loaded;
  return loaded;
}

// For the calls that listen. Releases differ in their result for a port that is taken.
constexpr std::string_view kAboutPorts =
    "; if a port is taken, set HCCL_NPU_SOCKET_PORT_RANGE and HCCL_HOST_SOCKET_PORT_RANGE to "
    "'auto' where this job is started";

void check_hccl(HcclResult result, std::string_view action, std::string_view advice = "") {
  if (result == HCCL_SUCCESS) return;
  fail(Code::unavailable, "HCCL cannot {}: {} (error {}){}", action, recent_error(),
       static_cast<int>(result), advice);
}

// Every choice is left to HCCL, which takes it from its variables, such as HCCL_OP_EXPANSION_MODE.
HcclCommConfig config_for(const Membership& membership) {
  constexpr std::uint32_t kNotSet = 0xffffffff;
  constexpr ConfigHeader kHeader;
  HcclCommConfig config{};
  std::memcpy(config.reserved, &kHeader, sizeof kHeader);
  config.hcclBufferSize = kNotSet;
  config.hcclDeterministic = kNotSet;
  config.hcclOpExpansionMode = 0;
  config.hcclRdmaTrafficClass = kNotSet;
  config.hcclRdmaServiceLevel = kNotSet;
  config.hcclWorldRankID = static_cast<std::uint32_t>(membership.job_rank);
  return config;
}

// The right to join on a device. It is held by a process id, so that a fork does not inherit it.
auto take_turn_to_join(int index) {
  static std::array<std::atomic<pid_t>, limits::kNpusPerHost> holders;
  std::atomic<pid_t>& holder = holders.at(static_cast<std::size_t>(index));
  if (holder.exchange(::getpid()) == ::getpid()) {
    fail(Code::unavailable, "HCCL cannot join: an earlier join on this device is still waiting");
  }
  const auto give_back = [](std::atomic<pid_t>* held) { *held = 0; };
  return std::unique_ptr<std::atomic<pid_t>, decltype(give_back)>(&holder);
}

class HcclCommunicator final : public Communicator {
 public:
  HcclCommunicator(Context context, const Membership& membership) : stream_(context) {
    const auto root = id_in<HcclRootInfo>(membership, "HCCL");
    const HcclCommConfig config = config_for(membership);
    const auto turn = take_turn_to_join(context.index());
    context.run([&] {
      check_hccl(hccl().HcclCommInitRootInfoConfig(
                     static_cast<std::uint32_t>(membership.ranks), &root,
                     static_cast<std::uint32_t>(membership.rank), &config, &communicator_),
                 "join", kAboutPorts);
    });
  }
  HcclCommunicator(const HcclCommunicator&) = delete;
  HcclCommunicator& operator=(const HcclCommunicator&) = delete;

  ~HcclCommunicator() override {
    stream_.context().try_run([this] { hccl().HcclCommDestroy(communicator_); });
  }

  // A stream goes on after work that fails. Waiting for each broadcast keeps the next from meeting
  // the wrong one of a peer's, and leaves none at work on the caller's memory after an error.
  void broadcast(std::span<const Broadcast> broadcasts, const std::stop_token& stop) override {
    stream_.context().run([&] {
      for (const auto& [memory, root] : broadcasts) {
        if (stop.stop_requested()) fail(Code::cancelled, "HCCL's broadcast was given up");
        const HcclResult queued =
            hccl().HcclBroadcast(memory.data(), memory.size(), HCCL_DATA_TYPE_INT8,
                                 static_cast<std::uint32_t>(root), communicator_, stream_.get());
        const aclError finished = acl().aclrtSynchronizeStream(stream_.get());
        check_hccl(queued, "broadcast");
        check(finished, "finish a broadcast");
      }
    });
  }

 private:
  OwnedStream stream_;
  HcclComm communicator_ = nullptr;
};

}  // namespace

HcclCollective::HcclCollective(Context context) : context_(context) { hccl(); }

std::vector<std::byte> HcclCollective::new_id() {
  HcclRootInfo root{};
  context_.run(
      [&] { check_hccl(hccl().HcclGetRootInfo(&root), "start a communicator", kAboutPorts); });
  return bytes_of_id(root);
}

std::unique_ptr<Communicator> HcclCollective::join(const Membership& membership,
                                                   const std::stop_token& /*stop*/) {
  return std::make_unique<HcclCommunicator>(context_, membership);
}

}  // namespace rollcast::npu
