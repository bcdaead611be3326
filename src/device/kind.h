// What a kind of accelerator gives the registry, and what the kinds have in common.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "rollcast/device.h"

namespace rollcast {

// Each `count` throws an Error that says why the kind is unavailable. Each `open` is given an index
// below that count, and throws Code::invalid_argument for a device that cannot be identified.
int count_cuda_devices();
std::shared_ptr<Device> open_cuda_device(int index);

int count_xpu_devices();
std::shared_ptr<Device> open_xpu_device(int index);

int count_npu_devices();
std::shared_ptr<Device> open_npu_device(int index);

// "GPU-" and the uuid as torch prints it.
std::string gpu_key(std::span<const std::byte, 16> uuid);

}  // namespace rollcast
