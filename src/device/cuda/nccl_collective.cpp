#include "device/cuda/nccl_collective.h"

#include <thread>

#include "base/fail.h"
#include "base/limits.h"
#include "base/resident_thread.h"
#include "base/text.h"
#include "device/collective_id.h"
#include "device/cuda/nccl_abi.h"

namespace rollcast::cuda {
namespace {

// clang-format off
#define ROLLCAST_NCCL_FUNCTIONS(X)                                                       \
  X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRankConfig) \
  X(ncclCommGetAsyncError) X(ncclCommAbort) X(ncclGroupStart) X(ncclGroupEnd) X(ncclBroadcast)
// clang-format on

struct Nccl {
  Nccl() {
    const SharedLibrary library("libnccl.so.2", "NCCL 2.14 or later");
    ROLLCAST_NCCL_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  }

  ROLLCAST_NCCL_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
};

const Nccl& nccl() {
  static const Nccl loaded;
  return loaded;
}

void check_nccl(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  fail(Code::unavailable, "NCCL cannot {}: {}: {}", action, nccl().ncclGetErrorString(result),
       printable(nccl().ncclGetLastError(nullptr), limits::kNameBytes));
}

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(std::shared_ptr<Context> context) : stream_(std::move(context)) {}
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // ncclCommDestroy would wait for the other ranks.
  ~NcclCommunicator() override {
    thread_.run([&] {
      const Current current(stream_.context(), std::nothrow);
      if (communicator_ != nullptr) nccl().ncclCommAbort(communicator_);
    });
  }

  void join(const Membership& membership, const std::stop_token& stop) {
    thread_.run([&] { join_here(membership, stop); });
  }

  void broadcast(std::span<const Broadcast> broadcasts, const std::stop_token& stop) override {
    thread_.run([&] { broadcast_here(broadcasts, stop); });
  }

 private:
  void join_here(const Membership& membership, const std::stop_token& stop) {
    const auto id = id_in<ncclUniqueId>(membership, "NCCL");
    ncclConfig_t config{};
    config.size = offsetof(ncclConfig_t, blocking) + sizeof config.blocking;
    config.magic = 0xcafebeef;
    config.version = 21'400;
    config.blocking = 0;
    const Current current(stream_.context());
    check_nccl(nccl().ncclCommInitRankConfig(&communicator_, membership.ranks, id, membership.rank,
                                             &config),
               "join");
    await("join", stop);
  }

  void broadcast_here(std::span<const Broadcast> broadcasts, const std::stop_token& stop) {
    const Current current(stream_.context());
    check_nccl(nccl().ncclGroupStart(), "broadcast");
    ncclResult_t queued = ncclSuccess;
    for (const auto& [memory, root] : broadcasts) {
      if (queued != ncclSuccess && queued != ncclInProgress) break;
      queued = nccl().ncclBroadcast(memory.data(), memory.data(), memory.size(), ncclUint8, root,
                                    communicator_, stream_.get());
    }
    const ncclResult_t launched = nccl().ncclGroupEnd();
    check_nccl(queued, "broadcast");
    check_nccl(launched, "broadcast");
    await("broadcast", stop);
  }

  // First the communicator finishes launching, and only then does the stream have the work.
  void await(std::string_view action, const std::stop_token& stop) {
    for (;; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
      ncclResult_t state = ncclSuccess;
      check_nccl(nccl().ncclCommGetAsyncError(communicator_, &state), action);
      check_nccl(state, action);
      const CUresult work =
          state == ncclSuccess ? driver().cuStreamQuery(stream_.get()) : CUDA_ERROR_NOT_READY;
      if (work != CUDA_ERROR_NOT_READY) return check(work, action);
      if (stop.stop_requested()) fail(Code::cancelled, "NCCL was aborted");
    }
  }

  OwnedStream stream_;
  ncclComm_t communicator_ = nullptr;
  // Older releases keep a non-blocking call's state in the storage of the thread that made it.
  ResidentThread thread_;
};

}  // namespace

NcclCollective::NcclCollective(std::shared_ptr<Context> context) : context_(std::move(context)) {
  nccl();
}

std::vector<std::byte> NcclCollective::new_id() {
  const Current current(*context_);
  ncclUniqueId id{};
  check_nccl(nccl().ncclGetUniqueId(&id), "start a communicator");
  return bytes_of_id(id);
}

std::unique_ptr<Communicator> NcclCollective::join(const Membership& membership,
                                                   const std::stop_token& stop) {
  auto communicator = std::make_unique<NcclCommunicator>(context_);
  communicator->join(membership, stop);
  return communicator;
}

}  // namespace rollcast::cuda
