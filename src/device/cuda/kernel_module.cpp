#include "device/cuda/kernel_module.h"

#include "base/fail.h"
#include "base/text.h"
#include "rollcast/device.h"

namespace rollcast::cuda {
namespace {

// clang-format off
#define ROLLCAST_KERNEL_FUNCTIONS(X) \
  X(cuModuleLoad) X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuPointerGetAttribute) X(cuLaunchKernelEx)
// clang-format on

// Apart from the rest of the driver, since updates run on older ones.
struct KernelCalls {
  KernelCalls() {
    const SharedLibrary library("libcuda.so.1", "the NVIDIA driver");
    ROLLCAST_KERNEL_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  }

  ROLLCAST_KERNEL_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
};

const KernelCalls& calls() {
  static const KernelCalls loaded;
  return loaded;
}

CUdevice device_at(int index) {
  open_device(fmt::format("cuda:{}", index));  // For its errors.
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "open a device");
  return device;
}

}  // namespace

KernelModule::KernelModule(int device_index, const std::filesystem::path& file)
    : index_(device_index), context_(device_at(device_index)) {
  const Current current(context_);
  check(calls().cuModuleLoad(&module_, file.c_str()),
        fmt::format("load {}, which needs sm_80 or later, and a driver for the CUDA that built it",
                    quote(file.native())));
}

Kernel KernelModule::find(const char* name) {
  const Current current(context_);
  CUfunction function = nullptr;
  check(calls().cuModuleGetFunction(&function, module_, name), fmt::format("find {}", name));
  int version = 0;
  check(calls().cuFuncGetAttribute(&version, CU_FUNC_ATTRIBUTE_PTX_VERSION, function),
        "describe a kernel");
  return {function, version >= 90};
}

void KernelModule::check_holds(const void* memory, std::string_view what) const {
  const auto ask = [&](CUpointer_attribute which) {
    int answer = -1;
    if (calls().cuPointerGetAttribute(&answer, which, std::bit_cast<CUdeviceptr>(memory)) !=
        CUDA_SUCCESS) {
      fail(Code::invalid_argument, "{} must be on cuda:{}, and is on the host", what, index_);
    }
    return answer;
  };
  // Every GPU can read pinned host memory, where vLLM keeps its settings, whichever one pinned it.
  const int index = ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  if (index != index_ && ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) != CU_MEMORYTYPE_HOST) {
    fail(Code::invalid_argument, "{} must be on cuda:{}, and is on cuda:{}", what, index_, index);
  }
}

void KernelModule::launch(const Kernel& kernel, const LaunchShape& shape, const void* argument,
                          CUstream stream) {
  CUlaunchAttribute cluster{};
  cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  cluster.value.clusterDim = {1, shape.cluster_y, 1};
  const CUlaunchConfig config{.gridDimX = shape.blocks_x,
                              .gridDimY = shape.blocks_y,
                              .gridDimZ = 1,
                              .blockDimX = shape.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .hStream = stream,
                              .attrs = &cluster,
                              .numAttrs = shape.cluster_y > 1 ? 1U : 0U};
  void* arguments = const_cast<void*>(argument);
  check(calls().cuLaunchKernelEx(&config, kernel.function, &arguments, nullptr), "launch a kernel");
}

}  // namespace rollcast::cuda
