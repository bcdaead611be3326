// Pinning host memory in place, by an extension of Intel's driver. A pin serves all of its GPUs.
#pragma once

#include "device/xpu/driver.h"
#include "rollcast/device.h"

namespace rollcast::xpu {

// The memory must be writable. Empty if the driver lacks the extension. Thread-safe.
Pin pin_in_place(ze_driver_handle_t driver, std::span<const std::byte> host);

}  // namespace rollcast::xpu
