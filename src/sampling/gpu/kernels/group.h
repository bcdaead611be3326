// What the kernels ask of a work-group.
// cuda/ and sycl/ each define `Group` before they include a kernel:
//
//   index(), thread(), size()            which work-group, which of its threads, and of how many
//   sub(), lane(), width()               the same for sub-groups; thread = sub * width + lane
//   barrier()                            also orders the work-group's own global memory
//   sub_max, sub_min, sub_sum, sub_scan  over a sub-group, all of whose lanes must call; inclusive
//   sub_last                             the last lane's value
//   add, raise                           atomics of 32 bits on local memory; `add` returns the old
//   await_earlier_stages()               before the workspace is touched
//   load(octet), widen, narrow           16 aligned bytes; f16 to and from f32
//   max_or_nan(a, b)
#pragma once

#include "sampling/gpu/job.h"

#ifdef __CUDACC__
#define ROLLCAST_DEVICE __device__ __forceinline__
#else
#define ROLLCAST_DEVICE inline
#endif

#define ROLLCAST_UNROLL _Pragma("unroll")
#define ROLLCAST_DO_NOT_UNROLL _Pragma("unroll 1")

namespace rollcast::sampling::gpu {

using Words = std::array<u32, 4>;

// Keys order as their floats do, with both zeros as one. Selection works on these.
ROLLCAST_DEVICE u32 key_of(float value) {
  const auto bits = std::bit_cast<u32>(value + 0.0F);
  return bits ^ (static_cast<u32>(static_cast<std::int32_t>(bits) >> 31) | 0x8000'0000);
}

ROLLCAST_DEVICE float value_of(u32 key) {
  return std::bit_cast<float>(key >> 31 != 0 ? key ^ 0x8000'0000 : ~key);
}

inline constexpr u32 kNanKey = ~u32{0};

ROLLCAST_DEVICE u32 lesser(u32 a, u32 b) { return a < b ? a : b; }
ROLLCAST_DEVICE u32 greater(u32 a, u32 b) { return a > b ? a : b; }
ROLLCAST_DEVICE int bits_in(u32 value) { return 64 - leading_zeros(value); }

}  // namespace rollcast::sampling::gpu
