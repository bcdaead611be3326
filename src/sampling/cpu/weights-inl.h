// scale.h, a vector at a time: the same operations in the same order, so the same bits.
// Highway compiles this file once for each instruction set.
#if defined(ROLLCAST_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROLLCAST_WEIGHTS_INL_H
#undef ROLLCAST_WEIGHTS_INL_H
#else
#define ROLLCAST_WEIGHTS_INL_H
#endif

#include "sampling/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rollcast::sampling::HWY_NAMESPACE {

// As many vectors as are weighed together.
// Up to 8% faster than 1 on Zen 4; 8 runs out of registers.
inline constexpr std::size_t kWays = 4;
using Group = std::array<Floats, kWays>;
inline constexpr std::size_t kGroup = kWays * kLanes;

template <typename T>
HWY_INLINE Group load_group(const T* from) {
  Group group;
  each<kWays>([&](auto i) HWY_ATTR { group[i] = load(from + i * kLanes); });
  return group;
}

// Exponential::weigh.
class ExponentialLanes {
 public:
  explicit ExponentialLanes(const Exponential& scale)
      : max_(hn::Set(df, scale.max)),
        to_bits_(hn::Set(df, scale.to_bits)),
        deepest_(hn::Set(df, scale.deepest)) {}

  // One vector's steps form a chain of 40 cycles, so each is taken on several before the next.
  // `Clamp` may be off for values that the scale says need none.
  template <bool Clamp = true>
  HWY_INLINE void weigh(Group& x) const {
    const Floats rounder = hn::Set(df, kRounder);
    Group whole;
    Group power;
    each<kWays>([&](auto i) HWY_ATTR { x[i] = hn::Sub(x[i], max_); });
    if (Clamp) each<kWays>([&](auto i) HWY_ATTR { x[i] = hn::Max(x[i], deepest_); });
    each<kWays>([&](auto i) HWY_ATTR { whole[i] = fused(x[i], to_bits_, rounder); });
    each<kWays>([&](auto i) HWY_ATTR { x[i] = fused(x[i], to_bits_, hn::Sub(rounder, whole[i])); });
    power.fill(hn::Set(df, kExp2[0]));
    each<kExp2.size() - 1>([&](auto term) HWY_ATTR {
      each<kWays>([&](auto i)
                      HWY_ATTR { power[i] = fused(power[i], x[i], hn::Set(df, kExp2[term + 1])); });
    });
    each<kWays>([&](auto i) HWY_ATTR {
      x[i] = hn::BitCast(
          df, hn::Add(hn::BitCast(du, power[i]), hn::ShiftLeft<23>(hn::BitCast(du, whole[i]))));
    });
  }

 private:
  Floats max_;
  Floats to_bits_;
  Floats deepest_;
};

// Linear::weigh.
class LinearLanes {
 public:
  explicit LinearLanes(const Linear& scale)
      : first_(hn::Set(df, scale.first)), second_(hn::Set(df, scale.second)) {}

  template <bool Clamp = true>
  HWY_INLINE void weigh(Group& x) const {
    each<kWays>([&](auto i) HWY_ATTR {
      x[i] = hn::Mul(hn::Mul(Clamp ? hn::Max(x[i], hn::Zero(df)) : x[i], first_), second_);
    });
  }

 private:
  Floats first_;
  Floats second_;
};

HWY_INLINE ExponentialLanes lanes_for(const Exponential& scale) { return ExponentialLanes(scale); }
HWY_INLINE LinearLanes lanes_for(const Linear& scale) { return LinearLanes(scale); }

// Rounds up to kCapacity weights to integers and sums them exactly, in 32-bit lanes.
//
// Adding a large constant leaves a weight's high bits in the sum's mantissa, and what that
// rounded away gives the low 20 the same way. The sums' bit patterns are added as integers, and
// the constants' share comes off at the end. No conversion to 64 bits is needed, which AVX2 lacks.
class MassSum {
 public:
  static constexpr std::size_t kCapacity = 1024;
  static constexpr float kLight = 0x1p20F;

  MassSum() : high_(hn::Zero(du)), low_(hn::Zero(du)) {}

  HWY_INLINE void add(Floats weights) {
    const Floats high = hn::Add(weights, hn::Set(df, kHighRounder));
    high_ = hn::Add(high_, hn::BitCast(du, high));
    high_count_ += kLanes;
    add_low(hn::Add(weights, hn::Sub(hn::Set(df, kHighRounder + kRounder), high)));
  }

  // Half the work, for weights up to about kLight.
  HWY_INLINE void add_light(Floats weights) { add_low(hn::Add(weights, hn::Set(df, kRounder))); }

  HWY_INLINE Mass total() const {
    const std::uint32_t high =
        hn::ReduceSum(du, high_) - high_count_ * std::bit_cast<std::uint32_t>(kHighRounder);
    const auto low = static_cast<std::int32_t>(hn::ReduceSum(du, low_) -
                                               low_count_ * std::bit_cast<std::uint32_t>(kRounder));
    return (Mass{high} << 20) + static_cast<Mass>(low);
  }

 private:
  static constexpr float kHighRounder = 0x1p43F;  // Floats of this size are 2^20 apart.

  HWY_INLINE void add_low(Floats rounded) {
    low_ = hn::Add(low_, hn::BitCast(du, rounded));
    low_count_ += kLanes;
  }

  Words high_;
  Words low_;
  std::uint32_t high_count_ = 0;
  std::uint32_t low_count_ = 0;
};

// Asks the second-level cache for a group's values.
template <typename T>
HWY_INLINE void prefetch_group(const T* values) {
  HWY_UNROLL(4)
  for (std::size_t i = 0; i < kGroup; i += 64 / sizeof(T)) __builtin_prefetch(values + i, 0, 2);
}

}  // namespace rollcast::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
