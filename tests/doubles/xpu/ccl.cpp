// Stands in for libccl.so.2. As the real one, it blocks, and has no way to abort.
#include <optional>

#include "device/xpu/ccl_abi.h"
#include "xpu/sycl.h"

namespace sim = rollcast::simulator;
using namespace rollcast::xpu_double;

namespace {

struct Selection {
  int physical;
  ze_context_handle_t context;
};

thread_local std::optional<Selection> selected;

}  // namespace

struct onecclComm {
  Selection device;
  std::shared_ptr<sim::Clique> clique;
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
onecclResult_t onecclGetVersion(int* version) {
  *version = 20'220'200;
  return onecclSuccess;
}

const char* onecclGetErrorString(onecclResult_t /*result*/) { return "Generic error"; }
const char* onecclGetLastError(onecclComm_t /*communicator*/) { return "a simulated failure"; }

onecclResult_t onecclGetUniqueId(onecclUniqueId* id) {
  sim::Clique::make_id(id->data);
  return onecclSuccess;
}

onecclResult_t onecclSetDevice(std::uint32_t index) {
  if (machine_has("ccl-on-cpu")) return onecclNotImplemented;
  const sycl::platform platform = sycl::platform::get_platforms().back();
  const auto devices = platform.get_devices(sycl::info::device_type::all);
  if (!rule(index < devices.size(), "selecting a device that SYCL lacks"))
    return onecclInvalidArgument;
  selected = {devices[index].impl->physical, *platform.ext_oneapi_get_default_context().impl};
  return onecclSuccess;
}

onecclResult_t onecclCommInitRank(onecclComm_t* communicator, std::size_t ranks, onecclUniqueId id,
                                  int rank) {
  if (!selected) {
    sim::violate("joining on a thread that has selected no device");
    return onecclInvalidUsage;
  }
  if (sim::strikes(sim::Fault::join, selected->physical)) return onecclPluginException;
  const Selection device = *selected;
  const auto clique = std::make_shared<sim::Clique>(id.data, rank, static_cast<int>(ranks));
  if (!clique->await_complete()) return onecclPluginException;
  *communicator = new onecclComm{device, clique};
  return onecclSuccess;
}

onecclResult_t onecclCommDestroy(onecclComm_t communicator) {
  rule(communicator->clique.use_count() == 1, "destroying a communicator that has pending work");
  delete communicator;
  return onecclSuccess;
}

onecclResult_t onecclBroadcast(const void* from, void* to, std::size_t count, onecclDataType_t type,
                               int root, onecclComm_t communicator, void* stream) {
  const Selection& device = communicator->device;
  if (from != to || type != onecclUint8 || stream == nullptr) return onecclInvalidArgument;
  sycl::queue::State& queue = *static_cast<sycl::queue*>(stream)->impl;
  const bool is_lawful =
      rule(queue.is_in_order, "a broadcast on a queue that is not in order") &&
      rule(queue.context == device.context && queue.work.device() == device.physical,
           "a broadcast on a queue of another device or context than the communicator's") &&
      rule(context_of(to) == queue.context, "broadcasting memory of another context");
  return is_lawful && queue.work.broadcast(communicator->clique, to, count, root)
             ? onecclSuccess
             : onecclInvalidArgument;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
