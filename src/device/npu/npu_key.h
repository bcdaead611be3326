// An NPU's key, which is checkpoint-engine's. Thread-safe.
#pragma once

#include <string>

#include "device/npu/runtime.h"

namespace rollcast::npu {

// "NPU-<host address>-<card id * chips per card + chip id>". Only a process's first call for a
// device is slow. Throws Code::invalid_argument if it cannot be identified.
std::string key_of(const Context& context);

}  // namespace rollcast::npu
