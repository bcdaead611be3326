// The work-group layer for CUDA, and the kernels' entry points. It needs sm_80 or later.
#include <cuda_fp16.h>

#include "sampling/gpu/kernels/group.h"

namespace rollcast::sampling::gpu {

struct Group {
  static constexpr u32 kAllLanes = ~u32{0};

  ROLLCAST_DEVICE u32 index() const { return blockIdx.x; }
  ROLLCAST_DEVICE u32 thread() const { return threadIdx.x; }
  ROLLCAST_DEVICE u32 size() const { return threads; }
  ROLLCAST_DEVICE u32 sub() const { return threadIdx.x / 32; }
  ROLLCAST_DEVICE u32 lane() const { return threadIdx.x % 32; }
  ROLLCAST_DEVICE u32 width() const { return 32; }
  ROLLCAST_DEVICE void barrier() const { __syncthreads(); }

  ROLLCAST_DEVICE u32 sub_max(u32 x) const { return __reduce_max_sync(kAllLanes, x); }
  ROLLCAST_DEVICE u32 sub_min(u32 x) const { return __reduce_min_sync(kAllLanes, x); }
  ROLLCAST_DEVICE u32 sub_sum(u32 x) const { return __reduce_add_sync(kAllLanes, x); }
  ROLLCAST_DEVICE u32 sub_last(u32 x) const { return __shfl_sync(kAllLanes, x, 31); }

  // The hardware adds up 32 bits, so this goes in pieces that leave room for the carries.
  ROLLCAST_DEVICE Mass sub_sum(Mass x) const {
    const auto piece = [&](int at) { return Mass{sub_sum(u32(x >> at) & 0x7ff'ffff)} << at; };
    return piece(0) + piece(27) + piece(54);
  }

  template <typename T>
  ROLLCAST_DEVICE T sub_scan(T x) const {
    ROLLCAST_UNROLL for (u32 step = 1; step < 32; step *= 2) {
      const T earlier = __shfl_up_sync(kAllLanes, x, step);
      if (lane() >= step) x += earlier;
    }
    return x;
  }

  ROLLCAST_DEVICE static u32 add(u32* to, u32 x) { return atomicAdd(to, x); }
  ROLLCAST_DEVICE static void raise(u32* to, u32 x) { atomicMax(to, x); }

  // From sm_90 on, a stage is started while the one before it still runs.
  ROLLCAST_DEVICE void await_earlier_stages() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }

  ROLLCAST_DEVICE static Group starting(u32 threads) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    return {threads};
  }

  ROLLCAST_DEVICE static Words load(const std::byte* at) {
    const uint4 words = __ldg(reinterpret_cast<const uint4*>(at));
    return {words.x, words.y, words.z, words.w};
  }

  ROLLCAST_DEVICE static float widen(std::uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
  }
  ROLLCAST_DEVICE static std::uint16_t narrow(float x) {
    return __half_as_ushort(__float2half_rn(x));
  }

  ROLLCAST_DEVICE static float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }

  u32 threads;
};

}  // namespace rollcast::sampling::gpu

#include "sampling/gpu/kernels/chains.h"
#include "sampling/gpu/kernels/finish.h"
#include "sampling/gpu/kernels/passes.h"

namespace rollcast::sampling::gpu {

// The host reads these from the kernels' launch bounds.
constexpr u32 kPart = 256;
constexpr u32 kFinish = 512;

extern "C" __global__ __launch_bounds__(kPart) void rollcast_scan(const __grid_constant__ Job job) {
  __shared__ ScanMemory local;
  scan(Group::starting(kPart), job, local);
}

extern "C" __global__ __launch_bounds__(kPart) void rollcast_weigh(
    const __grid_constant__ Job job) {
  weigh(Group::starting(kPart), job);
}

extern "C" __global__ __launch_bounds__(kFinish,
                                        1) void rollcast_finish(const __grid_constant__ Job job) {
  __shared__ FinishMemory local;
  finish(Group{kFinish}, job, local);
}

extern "C" __global__ __launch_bounds__(kPart) void rollcast_spread(
    const __grid_constant__ Job job) {
  spread(Group{kPart}, job);
}

extern "C" __global__ __launch_bounds__(kFinish) void rollcast_judge(
    const __grid_constant__ DraftJob job) {
  __shared__ JudgeMemory local;
  judge(Group{kFinish}, job, local);
}

extern "C" __global__ __launch_bounds__(kPart) void rollcast_settle(
    const __grid_constant__ DraftJob job) {
  settle(Group{kPart}, job);
}

}  // namespace rollcast::sampling::gpu
