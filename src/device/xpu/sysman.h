// How much of an Intel GPU's memory is free, which only Level Zero's management interface knows.
#pragma once

#include "device/xpu/gpu.h"

namespace rollcast::xpu {

// Where the driver does not tell, a tenth of the memory, which is what engines leave by default.
// Guessing high is worse than guessing low: the driver makes room by evicting the engine's memory.
std::size_t free_bytes_of(const Gpu& gpu);

}  // namespace rollcast::xpu
