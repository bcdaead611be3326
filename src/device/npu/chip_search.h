// Finding, through npu-smi, the physical chip behind a device that this process has open.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/limits.h"

namespace rollcast::npu {

struct SoughtChip {
  int pid;                          // As the driver knows this process.
  std::vector<int> logic_ids;       // Of the devices that it sees, in its own order.
  std::size_t index = 0;            // Which of those.
  std::vector<std::int64_t> taken;  // The numbers that its other devices are known to have.
  std::chrono::milliseconds patience = limits::kNpuSmiTimeout;
};

// card id * chips per card + chip id. Throws Code::invalid_argument rather than guess.
std::int64_t find_chip_number(const SoughtChip& sought);

}  // namespace rollcast::npu
