#include "base/environment.h"
#include "base/shared_library.h"
#include "sampling/gpu/gpu_backend.h"
#include "sampling/gpu/sycl/module.h"

namespace rollcast::sampling::gpu {
namespace {

// clang-format off
#define ROLLCAST_SYCL_FUNCTIONS(X) \
  X(rollcast_sycl_cpu_queue) X(rollcast_sycl_geometry) X(rollcast_sycl_holds) X(rollcast_sycl_launch) X(rollcast_sycl_wait)
// clang-format on

struct Module {
  Module() {
    const SharedLibrary library(find_module("librollcast_sycl.so", "intel_xpu", "icpx"),
                                "the SYCL run time that the kernels were built for");
    ROLLCAST_SYCL_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  }

  ROLLCAST_SYCL_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
};

void check(const char* error) {
  if (error != nullptr)
    fail(Code::unavailable, "SYCL: {}", printable(error, limits::kErrorTextBytes));
}

class SyclQueue final : public Queue {
 public:
  SyclQueue(const Module& module, void* queue) : module_(module), queue_(queue) {
    if (queue == nullptr) fail(Code::invalid_argument, "a call on an XPU needs a SYCL queue");
    check(module.rollcast_sycl_geometry(queue, &geometry_));
  }

  Geometry geometry() const override { return geometry_; }

  void check_holds(const void* memory, std::string_view what) const override {
    if (is_sycl_on_cpu() || module_.rollcast_sycl_holds(queue_, memory)) return;
    fail(Code::invalid_argument, "{} must be on the queue's device", what);
  }

  void launch(Stage stage, const Grid& grid, const void* job) override {
    check(module_.rollcast_sycl_launch(queue_, stage, &grid, job));
    if (is_sycl_on_cpu()) check(module_.rollcast_sycl_wait(queue_));
  }

 private:
  const Module& module_;
  void* queue_;
  Geometry geometry_{};
};

class SyclLauncher final : public Launcher {
 public:
  SyclLauncher() {
    if (is_sycl_on_cpu()) check(module_.rollcast_sycl_cpu_queue(&cpu_queue_));
  }

  std::vector<Geometry> geometries() const override { return {{8, kMostThreads}}; }
  bool is_emulated() const override { return is_sycl_on_cpu(); }

  void with_queue(int /*device_index*/, void* stream,
                  FunctionRef<void(Queue&)> body) const override {
    SyclQueue queue(module_, is_sycl_on_cpu() ? cpu_queue_ : stream);
    body(queue);
  }

 private:
  Module module_;
  void* cpu_queue_ = nullptr;
};

}  // namespace

const Backend& sycl_backend() {
  static const SyclLauncher launcher;
  static const GpuBackend backend(launcher);
  return backend;
}

bool is_sycl_on_cpu() {
  static const bool is_on_cpu = [] {
    const auto device = variable("ROLLCAST_SYCL_DEVICE");
    if (device && device != "cpu") {
      fail(Code::invalid_argument, "ROLLCAST_SYCL_DEVICE can only be 'cpu', got {}",
           quote(*device));
    }
    return device.has_value();
  }();
  return is_on_cpu;
}

}  // namespace rollcast::sampling::gpu
