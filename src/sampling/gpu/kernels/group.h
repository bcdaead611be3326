// What the kernels ask of a work-group.
// cuda/ and sycl/ each define `Group` before they include a kernel:
//
//   output(), rank()            the work-group's row, and its place among that row's
//   thread(), size()            which of its threads, and of how many
//   sub(), lane(), width()      the same for sub-groups; thread = sub * width + lane
//   barrier()                   also orders the work-group's own global memory
//   cluster_barrier(parts)      the same over all of the row's work-groups, unless `parts` is 1
//   sub_max, sub_min, sub_sum   over a sub-group, all of whose lanes must call
//   sub_scan, sub_read(x, i)    the same: an inclusive sum, and lane i's x
//   add                         an atomic of 32 bits on local memory, which returns the old value
//   load, store                 16 aligned bytes
//   widen, narrow               f16 to and from f32
//   max_or_nan(a, b)
#pragma once

#include "sampling/gpu/job.h"

#ifdef __CUDACC__
#define ROLLCAST_DEVICE __device__ __forceinline__
#else
#define ROLLCAST_DEVICE inline
#endif

#if defined(__CUDACC__) || defined(SYCL_LANGUAGE_VERSION)
#define ROLLCAST_UNROLL _Pragma("unroll")
#define ROLLCAST_DO_NOT_UNROLL _Pragma("unroll 1")
#else
#define ROLLCAST_UNROLL
#define ROLLCAST_DO_NOT_UNROLL
#endif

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

// The values whose keys are from `low` to `high`.
class Interval {
 public:
  // No value has the key below zero's. It would read as -0, which compares equal to zero.
  ROLLCAST_DEVICE Interval(u32 low, u32 high)
      : least_(value_of(low)), most_(value_of(high == key_of(0) - 1 ? high - 1 : high)) {}

  ROLLCAST_DEVICE bool has(float value) const { return value >= least_ && value <= most_; }

 private:
  float least_;
  float most_;
};

ROLLCAST_DEVICE u32 lesser(u32 a, u32 b) { return a < b ? a : b; }
ROLLCAST_DEVICE u32 greater(u32 a, u32 b) { return a > b ? a : b; }
ROLLCAST_DEVICE int bits_in(u32 value) { return 64 - leading_zeros(value); }

}  // namespace rollcast::sampling::gpu
