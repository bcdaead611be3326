// Stands in for libnccl.so.2, with non-blocking communicators only.
#include <unistd.h>

#include <cstdlib>
#include <set>
#include <utility>

#include "cuda/context.h"
#include "device/cuda/nccl_abi.h"

namespace sim = rollcast::simulator;

struct ncclComm {
  int device;
  std::shared_ptr<sim::Clique> clique;  // Null if joining has failed.
  std::set<CUstream> streams;
  // The real one launches a group on a thread. This one does so when it is next asked how it is.
  std::vector<std::function<bool()>> unlaunched;
  int polls_to_launch = 0;
  void* buffers = nullptr;
  pid_t thread = ::gettid();  // Older releases need it to outlive each call.
};

namespace {

thread_local int open_groups = 0;

// The real one takes hundreds of megabytes when it first connects. This one takes NCCL_BUFFSIZE.
bool take_buffers(ncclComm& communicator) {
  const char* bytes = std::getenv("NCCL_BUFFSIZE");  // NOLINT(concurrency-mt-unsafe)
  if (bytes == nullptr || communicator.buffers != nullptr) return true;
  communicator.buffers = sim::allocate(communicator.device, std::stoul(bytes));
  return communicator.buffers != nullptr;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "unhandled system error"; }
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "a simulated failure"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  sim::Clique::make_id(id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->magic != 0xcafebeef || config->version < 21'400 || config->blocking != 0 ||
      config->size < offsetof(ncclConfig_t, blocking) + sizeof(int) || current_device() < 0) {
    return ncclInvalidArgument;
  }
  *communicator = new ncclComm{current_device()};
  if (!sim::strikes(sim::Fault::join, current_device())) {
    (*communicator)->clique = std::make_shared<sim::Clique>(id.internal, rank, ranks);
  }
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  if (!communicator->clique) {
    *state = ncclSystemError;
  } else if (!communicator->clique->is_complete() || communicator->polls_to_launch-- > 0) {
    *state = ncclInProgress;
  } else {
    *state = ncclSuccess;
    for (const auto& launch : std::exchange(communicator->unlaunched, {})) {
      if (!launch()) *state = ncclUnhandledCudaError;
    }
  }
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  if (communicator->thread != ::gettid()) sim::violate("a communicator has changed threads");
  if (communicator->clique) communicator->clique->abort();
  for (CUstream stream : communicator->streams) stream->queue.wait();
  if (communicator->buffers != nullptr) sim::release(communicator->buffers);
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return open_groups-- > 0 ? ncclInProgress : ncclInvalidUsage; }

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, CUstream stream) {
  if (from != to || type != ncclUint8 || stream->queue.device() != communicator->device) {
    return ncclInvalidArgument;
  }
  if (!communicator->clique || !communicator->clique->is_complete()) {
    sim::violate("using a communicator that is not ready");
    return ncclInvalidUsage;
  }
  if (!take_buffers(*communicator)) return ncclUnhandledCudaError;
  communicator->streams.insert(stream);
  communicator->polls_to_launch = 1;
  communicator->unlaunched.emplace_back(
      [=] { return stream->queue.broadcast(communicator->clique, to, count, root); });
  return ncclSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
