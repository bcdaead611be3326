#include "device/cuda/driver.h"

#include "base/fail.h"

namespace rollcast::cuda {

Driver::Driver() {
  const SharedLibrary library("libcuda.so.1", "the NVIDIA driver");
  ROLLCAST_CUDA_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
}

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  driver().cuGetErrorString(result, &text);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? Code::out_of_memory : Code::unavailable,
       "CUDA cannot {}: {} (error {})", action, text ? text : "no reason is given",
       static_cast<int>(result));
}

Context::~Context() {
  if (context_ != nullptr) driver().cuDevicePrimaryCtxRelease_v2(device_);
}

Current::Current(Context& context) {
  const std::scoped_lock lock(context.mutex_);
  if (context.context_ == nullptr) {
    check(driver().cuDevicePrimaryCtxRetain(&context.context_, context.device_), "make a context");
  }
  check(driver().cuCtxPushCurrent_v2(context.context_), "enter its context");
}

Current::Current(Context& context, std::nothrow_t) noexcept
    : entered_(driver().cuCtxPushCurrent_v2(context.context_) == CUDA_SUCCESS) {}

Current::~Current() {
  CUcontext left = nullptr;
  if (entered_) driver().cuCtxPopCurrent_v2(&left);
}

OwnedStream::OwnedStream(std::shared_ptr<Context> context) : context_(std::move(context)) {
  const Current current(*context_);
  check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "make a stream");
}

OwnedStream::~OwnedStream() {
  const Current current(*context_, std::nothrow);
  driver().cuStreamSynchronize(stream_);
  driver().cuStreamDestroy_v2(stream_);
}

}  // namespace rollcast::cuda
