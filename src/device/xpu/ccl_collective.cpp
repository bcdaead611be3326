#include "device/xpu/ccl_collective.h"

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "device/collective_id.h"
#include "device/xpu/ccl_abi.h"

namespace rollcast::xpu {
namespace {

// clang-format off
#define ROLLCAST_CCL_FUNCTIONS(X)                                                        \
  X(onecclGetVersion) X(onecclGetErrorString) X(onecclGetLastError) X(onecclGetUniqueId) \
  X(onecclSetDevice) X(onecclCommInitRank) X(onecclCommDestroy) X(onecclBroadcast)
// clang-format on

struct Ccl {
  Ccl() {
    const SharedLibrary library("libccl.so.2", "oneCCL with its C interface");
    ROLLCAST_CCL_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  }

  ROLLCAST_CCL_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
};

const Ccl& ccl() {
  static const Ccl loaded;
  return loaded;
}

void check_ccl(onecclResult_t result, std::string_view action) {
  if (result == onecclSuccess) return;
  const char* detail = ccl().onecclGetLastError(nullptr);
  fail(Code::unavailable, "oneCCL cannot {}: {} (error {}): {}", action,
       ccl().onecclGetErrorString(result), static_cast<int>(result),
       printable(detail ? detail : "", limits::kNameBytes));
}

struct Destroy {
  void operator()(onecclComm_t communicator) const { ccl().onecclCommDestroy(communicator); }
};

class CclCommunicator final : public Communicator {
 public:
  CclCommunicator(const SyclDevice& device, const Membership& membership) : queue_(device) {
    const auto id = id_in<onecclUniqueId>(membership, "oneCCL");
    // For this thread only. Unlike torch, oneCCL counts integrated GPUs too.
    check_ccl(ccl().onecclSetDevice(static_cast<std::uint32_t>(device.index)), "select the device");
    onecclComm_t joined = nullptr;
    check_ccl(ccl().onecclCommInitRank(&joined, static_cast<std::size_t>(membership.ranks), id,
                                       membership.rank),
              "join");
    communicator_.reset(joined);
  }

  void broadcast(std::span<const Broadcast> broadcasts, const std::stop_token& /*stop*/) override {
    onecclResult_t queued = onecclSuccess;
    for (const auto& [memory, root] : broadcasts) {
      queued = ccl().onecclBroadcast(memory.data(), memory.data(), memory.size(), onecclUint8, root,
                                     communicator_.get(), queue_.get());
      if (queued != onecclSuccess) break;
    }
    // Even after an error: the caller frees the memory that earlier broadcasts are writing.
    queue_.wait("finish a broadcast");
    check_ccl(queued, "broadcast");
  }

 private:
  SyclQueue queue_;
  std::unique_ptr<onecclComm, Destroy> communicator_;
};

const SyclDevice& device_for_ccl(const Gpu& gpu) {
  // The first call loads a plug-in, and with that the SYCL runtime that oneCCL was built for.
  int version = 0;
  check_ccl(ccl().onecclGetVersion(&version), "start");
  gpu.require_the_only_context("use oneCCL");
  if (!gpu.sycl) fail(Code::unsupported, "oneCCL needs a SYCL runtime, and none is installed");
  if (gpu.sycl->platform_index != 0) {
    fail(Code::unsupported, "oneCCL only uses the GPUs of the first Level Zero driver");
  }
  return *gpu.sycl;
}

}  // namespace

CclCollective::CclCollective(const Gpu& gpu) : device_(device_for_ccl(gpu)) {}

std::vector<std::byte> CclCollective::new_id() {
  onecclUniqueId id{};
  check_ccl(ccl().onecclGetUniqueId(&id), "start a communicator");
  return bytes_of_id(id);
}

std::unique_ptr<Communicator> CclCollective::join(const Membership& membership,
                                                  const std::stop_token& /*stop*/) {
  return std::make_unique<CclCommunicator>(device_, membership);
}

}  // namespace rollcast::xpu
