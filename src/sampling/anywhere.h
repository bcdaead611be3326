// What lets one header compile for the host, for CUDA and for SYCL: a mark for its functions, and
// the few integer operations that the three spell differently.
#pragma once

#include <bit>
#include <cstdint>

#ifdef __CUDACC__
#define ROLLCAST_ANYWHERE __host__ __device__ __forceinline__
#else
#define ROLLCAST_ANYWHERE inline
#endif

namespace rollcast::sampling {

ROLLCAST_ANYWHERE int leading_zeros(std::uint64_t value) {
#ifdef __CUDA_ARCH__
  return __clzll(static_cast<long long>(value));
#else
  return std::countl_zero(value);
#endif
}

// The upper half of the 128-bit product.
ROLLCAST_ANYWHERE std::uint64_t high_product(std::uint64_t a, std::uint64_t b) {
#ifdef __SYCL_DEVICE_ONLY__
  constexpr std::uint64_t kLow = 0xffff'ffff;
  const std::uint64_t middle = (a >> 32) * (b & kLow) + ((a & kLow) * (b & kLow) >> 32);
  return (a >> 32) * (b >> 32) + (middle >> 32) +
         (((a & kLow) * (b >> 32) + (middle & kLow)) >> 32);
#else
  return static_cast<std::uint64_t>(__uint128_t{a} * b >> 64);
#endif
}

}  // namespace rollcast::sampling
