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
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    check(calls().cuFuncGetAttribute(&value, which, function), "describe a kernel");
    return static_cast<unsigned>(value);
  };
  return {function, attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
          attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION) >= 90};
}

void KernelModule::check_holds(const void* memory, std::string_view what) const {
  int index = -1;
  if (calls().cuPointerGetAttribute(&index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    std::bit_cast<CUdeviceptr>(memory)) != CUDA_SUCCESS) {
    fail(Code::invalid_argument, "{} must be on cuda:{}, and is on the host", what, index_);
  }
  if (index != index_) {
    fail(Code::invalid_argument, "{} must be on cuda:{}, and is on cuda:{}", what, index_, index);
  }
}

void KernelModule::launch(const Kernel& kernel, unsigned blocks, const void* argument,
                          CUstream stream, bool overlaps) {
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{
      blocks, 1, 1,      kernel.threads, 1,
      1,      0, stream, &early,         overlaps && kernel.can_overlap ? 1U : 0U};
  void* arguments = const_cast<void*>(argument);
  check(calls().cuLaunchKernelEx(&config, kernel.function, &arguments, nullptr), "launch a kernel");
}

}  // namespace rollcast::cuda
