// What a kind of device gives the registry, and what the kinds have in common.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "rollcast/device.h"
#include "rollcast/error.h"

namespace rollcast {

std::shared_ptr<Device> open_cpu_device(int local_rank);

// Each `count` throws an Error that says why the kind is unavailable. Each `open` is given an index
// below that count, and throws Code::invalid_argument for a device that cannot be identified.
int count_cuda_devices();
std::shared_ptr<Device> open_cuda_device(int index);

int count_xpu_devices();
std::shared_ptr<Device> open_xpu_device(int index);

int count_npu_devices();
std::shared_ptr<Device> open_npu_device(int index);
// An NPU cannot be closed again, so this tells its key without opening it. Empty if it cannot.
std::optional<std::string> expected_npu_key(int index);
void let_the_system_choose_hccl_ports();

// Runs `body`, and gives any Error that it throws the code of a device that cannot be identified.
template <typename Body>
auto identifying(Body body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(Code::invalid_argument, error.what());
  }
}

// "GPU-" and the uuid as torch prints it.
std::string gpu_key(std::span<const std::byte, 16> uuid);

}  // namespace rollcast
