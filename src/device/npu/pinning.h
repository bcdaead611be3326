// Pinning host memory in place, which takes CANN 8.5 and a kernel after 5.10.
#pragma once

#include "device/npu/runtime.h"
#include "rollcast/device.h"

namespace rollcast::npu {

// `release` is as uname gives it. On an older kernel the driver is documented to misbehave.
bool kernel_can_pin(std::string_view release);

// As Device::pin.
Pin pin_in_place(const Context& context, std::span<const std::byte> host, bool writable);

}  // namespace rollcast::npu
