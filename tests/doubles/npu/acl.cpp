// Stands in for libascendcl.so. It has no aclFinalize and no reset, which would be fatal to torch.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <utility>

#include "base/descriptor.h"
#include "npu/context.h"
#include "simulator/engine.h"
#include "simulator/state.h"

namespace sim = rollcast::simulator;
using namespace sim::ascend;
using sim::Fault;

namespace {

std::atomic<bool> is_started = false;

// A context is the address of its device's entry.
std::array<std::atomic<bool>, sim::kDevices> is_open;
thread_local std::atomic<bool>* current = nullptr;

std::vector<int> visible() { return sim::visible_devices("ASCEND_RT_VISIBLE_DEVICES"); }

// For the stand-in of npu-smi. Like a context, a mapping lasts and takes no descriptor.
void mark_in_memory_map(int device) {
  const std::string name = "simulated-npu-context-" + std::to_string(device) + ".";
  const rollcast::Descriptor file(::memfd_create(name.c_str(), MFD_CLOEXEC));
  if (::mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.get(), 0) == MAP_FAILED) {
    sim::violate("the host is out of addresses");
  }
}

bool start_copy(sim::Queue& queue, void* to, const void* from, std::size_t bytes,
                aclrtMemcpyKind kind) {
  const bool is_within = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  return bytes > 0 && queue.copy(to, is_within || kind == ACL_MEMCPY_HOST_TO_DEVICE, from,
                                 is_within || kind == ACL_MEMCPY_DEVICE_TO_HOST, bytes);
}

}  // namespace

int sim::ascend::current_device() {
  if (current != nullptr) return static_cast<int>(current - is_open.data());
  violate("a call that needs the thread to have a context has none");
  return -1;
}

sim::Queue* sim::ascend::queue_of(aclrtStream stream) {
  auto* queue = static_cast<Queue*>(stream);
  if (queue != nullptr && queue->device() == current_device()) return queue;
  violate("using the default stream, or one of another context");
  return nullptr;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
aclError aclInit(const char* /*settings*/) {
  return status(!is_started.exchange(true), ACL_ERROR_REPEAT_INITIALIZE);
}

const char* aclGetRecentErrMsg() { return "EE9999: a simulated failure\r\n"; }
const char* aclrtGetSocName() { return "A double of an NPU"; }

aclError aclrtGetDeviceCount(std::uint32_t* count) {
  *count = static_cast<std::uint32_t>(visible().size());
  return status(*count > 0, ACL_ERROR_RT_NO_DEVICE);
}

aclError aclrtSetDevice(std::int32_t index) {
  if (!is_started) sim::violate("opening a device before aclInit");
  const std::vector<int> devices = visible();
  if (index < 0 || std::cmp_greater_equal(index, devices.size())) {
    return ACL_ERROR_RT_INVALID_DEVICEID;
  }
  const int device = devices[static_cast<std::size_t>(index)];
  current = &is_open.at(static_cast<std::size_t>(device));
  if (!*current) mark_in_memory_map(device);
  *current = true;
  return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  *context = current;
  return status(current != nullptr, ACL_ERROR_RT_CONTEXT_NULL);
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  if (context != nullptr) current = static_cast<std::atomic<bool>*>(context);
  return status(context != nullptr);
}

aclError aclrtDeviceGetBareTgid(std::int32_t* pid) {
  return on_device([&](int device) {
    *pid = ::getpid() + kHostPidOffset;
    return status(!sim::strikes(Fault::identify, device), ACL_ERROR_RT_DRV_INTERNAL_ERROR);
  });
}

// Waiting for the streams too would hide a caller that does not. During a capture the real one
// waits for nothing, and leaves the capture valid.
aclError aclrtSynchronizeDeviceWithTimeout(std::int32_t milliseconds) {
  if (milliseconds <= 0) sim::violate("waiting for the whole device with no bound");
  return on_device([](int device) {
    if (sim::is_capturing(device)) return status(false, ACL_ERROR_RT_STREAM_CAPTURED);
    sim::finish_kernels(device);
    return status(true);
  });
}

aclError aclrtGetMemInfo(aclrtMemAttr kind, std::size_t* free, std::size_t* total) {
  return on_device([&](int device) {
    *free = kind == ACL_HBM_MEM ? sim::free_bytes(device) : 0;
    *total = kind == ACL_HBM_MEM ? sim::settings().memory_bytes : 0;
    return ACL_SUCCESS;
  });
}

aclError aclrtMalloc(void** address, std::size_t bytes, aclrtMemMallocPolicy policy) {
  if (bytes == 0 || policy != ACL_MEM_MALLOC_HUGE_FIRST) return ACL_ERROR_RT_PARAM_INVALID;
  return on_device([&](int device) {
    *address = sim::allocate(device, bytes);
    return status(*address != nullptr, ACL_ERROR_RT_MEMORY_ALLOCATION);
  });
}

aclError aclrtFree(void* address) {
  if (is_exported(address)) sim::violate("freeing memory whose key is still open");
  return on_device([&](int) { return status(sim::release(address)); });
}

aclError aclrtHostRegisterV2(void* host, std::uint64_t bytes, std::uint32_t flags) {
  if (std::bit_cast<std::uintptr_t>(host) % 4096 != 0) sim::violate("pinning part of a page");
  return on_device([&](int device) {
    if (sim::strikes(Fault::pin, device)) return status(false, ACL_ERROR_RT_MEMORY_ALLOCATION);
    return status((flags & ~std::uint32_t{ACL_HOST_REG_READONLY}) == ACL_HOST_REG_PINNED &&
                  sim::pin(host, bytes));
  });
}

aclError aclrtHostUnregister(void* host) {
  return on_device([&](int) { return status(sim::unpin(host)); });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return on_device([&](int device) {
    *stream = new sim::Queue(device);
    return ACL_SUCCESS;
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  const std::unique_ptr<sim::Queue> queue(queue_of(stream));
  return status(queue != nullptr, ACL_ERROR_RT_STREAM_CONTEXT);
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  sim::Queue* queue = queue_of(stream);
  if (queue == nullptr) return ACL_ERROR_RT_STREAM_CONTEXT;
  return status(queue->wait(), ACL_ERROR_RT_DRV_INTERNAL_ERROR);
}

// The real one is late only with pinned memory. Nothing may count on that.
aclError aclrtMemcpyAsync(void* to, std::size_t capacity, const void* from, std::size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  sim::Queue* queue = queue_of(stream);
  if (queue == nullptr) return ACL_ERROR_RT_STREAM_CONTEXT;
  if (std::bit_cast<std::uintptr_t>(to) % 64 != 0 ||
      std::bit_cast<std::uintptr_t>(from) % 64 != 0) {
    sim::violate("an asynchronous copy between addresses that are not aligned to 64");
    return ACL_ERROR_RT_PARAM_INVALID;
  }
  return status(bytes <= capacity && start_copy(*queue, to, from, bytes, kind));
}

// It takes any addresses, and waits for no stream.
aclError aclrtMemcpy(void* to, std::size_t capacity, const void* from, std::size_t bytes,
                     aclrtMemcpyKind kind) {
  sim::tally("synchronous copy");
  return on_device([&](int device) {
    if (sim::is_in_use({static_cast<const std::byte*>(to), bytes}))
      sim::violate("a copy that overtakes a stream's");
    sim::Queue queue(device);
    if (bytes > capacity || !start_copy(queue, to, from, bytes, kind)) return status(false);
    return status(queue.wait(), ACL_ERROR_RT_DRV_INTERNAL_ERROR);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
