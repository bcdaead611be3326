// Memory on an Intel GPU. Thread-safe.
#pragma once

#include "device/xpu/gpu.h"
#include "rollcast/device.h"

namespace rollcast::xpu {

enum class Audience : std::uint8_t {
  only_us,
  others,  // It can be exported.
};

// Freeing it waits for the kernels that use it.
Buffer allocate(const Gpu& gpu, std::size_t bytes, Audience audience);

// zeMemAllocDevice, for any size. `extension` is a structure for its `pNext`, or null.
ze_result_t allocate_with(const Gpu& gpu, const void* extension, std::size_t bytes, void** address);

}  // namespace rollcast::xpu
