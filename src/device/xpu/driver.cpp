#include "device/xpu/driver.h"

#include "base/fail.h"

namespace rollcast::xpu {
namespace {

// Level Zero has no call that puts a result into words.
std::string_view reason_for(ze_result_t result) {
  switch (result) {
    case ZE_RESULT_ERROR_DEVICE_LOST:
      return "the device hung or was reset";
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
      return "the host is out of memory";
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
      return "the device is out of memory";
    case ZE_RESULT_ERROR_UNSUPPORTED_SIZE:
      return "that is more than the device has";
    case ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS:
      return "permission is denied";
    case ZE_RESULT_ERROR_UNINITIALIZED:
      return "it has no driver that works";
    case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
      return "the driver does not support that";
    default:
      return "the driver refuses";
  }
}

}  // namespace

LevelZero::LevelZero() {
  const SharedLibrary library("libze_loader.so.1", "Level Zero, the driver of Intel's GPUs,");
  ROLLCAST_LEVEL_ZERO_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
}

const LevelZero& ze() {
  static const LevelZero loaded;
  return loaded;
}

void check(ze_result_t result, std::string_view action) {
  if (result == ZE_RESULT_SUCCESS) return;
  const bool lacks_memory = result == ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY ||
                            result == ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY ||
                            result == ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
  fail(lacks_memory ? Code::out_of_memory : Code::unavailable,
       "Level Zero cannot {}: {} (error {:#x})", action, reason_for(result),
       static_cast<unsigned>(result));
}

}  // namespace rollcast::xpu
