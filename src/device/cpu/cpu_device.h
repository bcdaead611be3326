// The host's processors and memory, as a Device.
#pragma once

#include <memory>

#include "rollcast/device.h"

namespace rollcast {

std::shared_ptr<Device> open_cpu_device(int local_rank);

}  // namespace rollcast
