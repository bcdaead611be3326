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
    : entered_(driver().cuCtxPushCurrent_v2(context.context_) == CUDA_SUCCESS) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (driver().cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS) mode_to_restore_ = mode;
}

Current::~Current() {
  if (mode_to_restore_) driver().cuThreadExchangeStreamCaptureMode(&*mode_to_restore_);
  CUcontext left = nullptr;
  if (entered_) driver().cuCtxPopCurrent_v2(&left);
}

Buffer allocate(std::shared_ptr<Context> context, std::size_t bytes) {
  const Current current(*context);
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc_v2(&address, std::max<std::size_t>(bytes, 1)),
        fmt::format("allocate {} bytes", bytes));
  return {pointer_to(address), [context = std::move(context)](std::byte* memory) {
            const Current freeing(*context, std::nothrow);
            driver().cuMemFree_v2(address_of(memory));
          }};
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
