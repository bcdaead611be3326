// Puts a list in the order of the outputs: by falling value, and then by rising id.
#pragma once

#include "sampling/gpu/kernels/group.h"

namespace rollcast::sampling::gpu {

// A bitonic network in which every exchange goes the same way, so that it takes any length.
// The arrays are local, or are the work-group's own. It starts and ends with a barrier.
ROLLCAST_DEVICE void sort_list(const Group& group, float* values, std::int32_t* ids, u32 size) {
  group.barrier();
  for (u32 half = 1; half < size; half *= 2) {
    for (u32 step = half; step > 0; step /= 2) {
      for (u32 pair = group.thread();; pair += group.size()) {
        const u32 a = 2 * pair - (pair & (step - 1));
        const u32 b = a ^ (step == half ? 2 * half - 1 : step);
        if (a >= size) break;
        if (b >= size) continue;
        const float value = values[a];
        const std::int32_t id = ids[a];
        if (value > values[b] || (value == values[b] && id < ids[b])) continue;
        values[a] = values[b];
        ids[a] = ids[b];
        values[b] = value;
        ids[b] = id;
      }
      group.barrier();
    }
  }
}

}  // namespace rollcast::sampling::gpu
