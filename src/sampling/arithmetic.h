// The arithmetic that every back end shares, and that makes their bits the same.
//
// A logit becomes an integer weight, about 2^40 exp((x - max) / T). Integer sums do not depend on
// their order, so any split over lanes or threads gives one result. Everything else is a fixed
// sequence of correctly rounded f32 operations: build with contraction and fast math off.
// Changing a constant here changes what users' seeds draw.
#pragma once

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "sampling/anywhere.h"

namespace rollcast::sampling {

// A sum of weights.
using Mass = std::uint64_t;

// With 32 bits, a long tail of small tokens would round away to nothing.
inline constexpr int kWeightBits = 40;
inline constexpr Mass kTopWeight = Mass{1} << kWeightBits;
inline constexpr Mass kAnyMass = ~Mass{0};

inline constexpr float kInfinity = INFINITY;
inline constexpr float kLowest = -FLT_MAX;  // As a cutoff, it keeps everything but -inf.
inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kLn2 = std::numbers::ln2_v<float>;

// Adding this rounds a float below 2^22 to an integer, which then sits in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

// 2^40 * 2^f on [-1/2, 1/2], highest power first. A minimax fit, within 1e-7, and exact at 0.
inline constexpr std::array<float, 6> kExp2 = {0x1.5bba22p30F, 0x1.3cea92p33F, 0x1.c6b754p35F,
                                               0x1.ebf9bcp37F, 0x1.62e42ap39F, 0x1p40F};

// (log(1 + r) - r) / r^2 on [-1/4, 1/2], highest power first. A minimax fit, within 5e-9.
inline constexpr std::array<float, 9> kLog1p = {-0x1.6fe702p-5F, 0x1.abf78ep-4F,  -0x1.0d9046p-3F,
                                                0x1.2897bep-3F,  -0x1.54f23ap-3F, 0x1.99685ap-3F,
                                                -0x1.000024p-2F, 0x1.5555a6p-2F,  -0x1p-1F};

// To the nearest integer, ties to even. From 2^23 up, a float is one already.
ROLLCAST_ANYWHERE Mass rounded(float weight) {
#ifdef __CUDA_ARCH__
  return __float2ull_rn(weight);
#else
  const float whole = weight < 0x1p23F ? weight + 0x1p23F - 0x1p23F : weight;
  return static_cast<Mass>(static_cast<std::int64_t>(whole));
#endif
}

template <auto kCoefficients>
ROLLCAST_ANYWHERE float polynomial(float x) {
  constexpr auto coefficients = kCoefficients;  // A device cannot refer to the host's constant.
  float sum = coefficients[0];
  for (std::size_t i = 1; i < coefficients.size(); ++i) sum = std::fma(sum, x, coefficients[i]);
  return sum;
}

// log(value / 2^shift), for a value above 0. Near 1 the error is relative, not absolute.
ROLLCAST_ANYWHERE float log_scaled(std::uint64_t value, int shift) {
  const int top = 63 - leading_zeros(value);
  // The mantissa's fraction, read as signed: from 1.5 up it counts down from the next power of two.
  const auto fraction = static_cast<std::int64_t>(value << (63 - top) << 1);
  const bool from_above = fraction < 0;
  const float r = static_cast<float>(fraction) * (from_above ? 0x1p-65F : 0x1p-64F);
  const auto exponent = static_cast<float>(top - shift + (from_above ? 1 : 0));
  return std::fma(exponent, kLn2, std::fma(polynomial<kLog1p>(r) * r, r, r));
}

// log(mass / kTopWeight): what turns a scaled logit into a logprob.
ROLLCAST_ANYWHERE float log_mass(Mass mass) { return log_scaled(mass, kWeightBits); }

// A finite float from 0 up, exactly: mantissa / 2^shift.
struct Dyadic {
  std::uint64_t mantissa;
  int shift;
};

ROLLCAST_ANYWHERE Dyadic dyadic(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const auto exponent = static_cast<int>(bits >> 23 & 0xff);
  const std::uint32_t fraction = bits & 0x7fffff;
  return exponent == 0 ? Dyadic{fraction, 149} : Dyadic{fraction | 0x800000, 150 - exponent};
}

ROLLCAST_ANYWHERE float log_of(float positive) {
  const auto [mantissa, shift] = dyadic(positive);
  return log_scaled(mantissa, shift);
}

// The float above a finite one.
ROLLCAST_ANYWHERE float next_up(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x + 0.0F);
  return std::bit_cast<float>(x < 0 ? bits - 1 : bits + 1);
}

// For an exponent of a normal float.
ROLLCAST_ANYWHERE float power_of_two(int exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

// A token passes top-p when the mass above it is less than this: top_p * whole, rounded up with
// no error, and at least 1 so that the maxima always pass.
ROLLCAST_ANYWHERE Mass mass_limit(float top_p, Mass whole) {
  const auto [mantissa, shift] = dyadic(top_p);
  if (mantissa == 0 || shift >= 128) return 1;
  // The product less 1, in two halves. A float up to 1 has a shift of at least 23.
  const Mass low = whole * mantissa - 1;
  const Mass high = high_product(whole, mantissa) - (low == kAnyMass ? 1 : 0);
  return (shift < 64 ? high << (64 - shift) | low >> shift : high >> (shift - 64)) + 1;
}

}  // namespace rollcast::sampling
