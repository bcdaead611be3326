// Intel's SYCL runtime, called through the symbols that it exports, so that no SYCL compiler is
// needed. torch and oneCCL keep their memory in its default context, and only it knows which that
// is.
//
// Everything is thread-safe, and turns SYCL's exceptions into Errors.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rollcast::xpu {

struct SyclRuntime;

// The one that this process has loaded, or else one that it can load. Null if there is none, or if
// the one that is loaded is of a release whose layouts we do not know.
const SyclRuntime* find_sycl();

// The file of a SYCL runtime in this process other than `ours`, which may be null. Else empty.
std::string other_sycl_than(const SyclRuntime* ours);

// A sycl::platform, context or queue is a shared pointer and nothing more.
using SyclObject = std::shared_ptr<void>;

struct SyclContext {
  SyclObject object;
  void* native;  // The back end's handle, valid while `object` lives.
};

struct SyclDevice {
  SyclContext default_context() const;

  const SyclRuntime* runtime;
  SyclObject platform;
  std::shared_ptr<const void> object;  // Points to a sycl::device.
  void* native_platform;
  void* native;
  int platform_index;  // Among those of its back end.
  int index;           // Within its platform.
};

enum class SyclBackend : char { opencl = 1, level_zero = 2 };

// In SYCL's order, and only those that ONEAPI_DEVICE_SELECTOR admits.
std::vector<SyclDevice> sycl_devices(const SyclRuntime& runtime, SyclBackend backend);

// An in-order queue in the default context. Its destructor waits for its work.
class SyclQueue {
 public:
  explicit SyclQueue(const SyclDevice& device);
  SyclQueue(const SyclQueue&) = delete;
  SyclQueue& operator=(const SyclQueue&) = delete;
  ~SyclQueue();

  void* get() { return &queue_; }  // A sycl::queue*.
  void wait(std::string_view action);

 private:
  const SyclRuntime& runtime_;
  SyclObject queue_;
};

}  // namespace rollcast::xpu
