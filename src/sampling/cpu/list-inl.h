// The kernels that work on a list of candidates. Highway compiles this file once for each
// instruction set.
#if defined(ROLLCAST_LIST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROLLCAST_LIST_INL_H
#undef ROLLCAST_LIST_INL_H
#else
#define ROLLCAST_LIST_INL_H
#endif

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "sampling/cpu/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rollcast::sampling::HWY_NAMESPACE {

// Calls `body(i, values)` for each vector from `begin` to `end`. Lanes past the end hold `filler`.
template <typename Body>
HWY_INLINE void for_each_vector(const float* values, std::size_t begin, std::size_t end,
                                float filler, Body body) {
  std::size_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(i, load(values + i));
  if (i < end)
    body(i, hn::IfThenElse(hn::FirstN(df, end - i), load(values + i), hn::Set(df, filler)));
}

template <typename Kind>
HWY_FLATTEN void weigh_list(List list, Kind scale) {
  for (std::size_t at = 0; at < list.size; at += kGroup)
    store_group(weigh(load_group(list.values + at), scale), list.weights + at);
}

inline float smallest(List list) {
  Floats min = hn::Set(df, kInfinity);
  for_each_vector(list.values, 0, list.size, kInfinity,
                  [&](std::size_t, Floats values) HWY_ATTR { min = hn::Min(min, values); });
  return hn::ReduceMin(df, min);
}

HWY_FLATTEN inline Tally tally(List list, float pivot) {
  const Floats pivots = hn::Set(df, pivot);
  Tally result{};
  for (std::size_t begin = 0; begin < list.size; begin += MassSum::kCapacity) {
    const std::size_t end = std::min(list.size, begin + MassSum::kCapacity);
    result.mass += MassSum::of([&](MassSum& sum) HWY_ATTR {
      for_each_vector(list.values, begin, end, NAN, [&](std::size_t i, Floats values) HWY_ATTR {
        const Mask above = hn::Gt(values, pivots);
        sum.add(hn::IfThenElseZero(above, load(list.weights + i)));
        result.above += hn::CountTrue(df, above);
        result.equal += hn::CountTrue(df, hn::Eq(values, pivots));
      });
    });
  }
  return result;
}

inline std::size_t narrow(List from, float low, float high, List to) {
  to.size = 0;
  for_each_vector(from.values, 0, from.size, NAN, [&](std::size_t i, Floats values) HWY_ATTR {
    const Mask chosen =
        hn::And(hn::Gt(values, hn::Set(df, low)), hn::Lt(values, hn::Set(df, high)));
    store_chosen(load(from.weights + i), chosen, df, to.weights + to.size);
    store_chosen(values, chosen, df, to.values + to.size);
    to.size += hn::CountTrue(df, chosen);
  });
  return to.size;
}

// Maps a float's bits to an integer that rises as the float falls. It is its own inverse.
HWY_INLINE Words falling(Words bits) {
  const Words negative = hn::BitCast(du, hn::BroadcastSignBit(hn::BitCast(di, bits)));
  return hn::Xor(bits, hn::AndNot(negative, hn::Set(du, 0x7fffffffU)));
}

inline std::size_t rank(List list, float floor, std::uint64_t* keys, std::size_t most,
                        std::int32_t* ids, float* sorted) {
  // A key is a falling value above a rising id.
  auto* halves = reinterpret_cast<std::uint32_t*>(keys);
  std::size_t size = 0;
  for_each_vector(list.values, 0, list.size, NAN, [&](std::size_t i, Floats values) HWY_ATTR {
    const Mask chosen = hn::Ge(values, hn::Set(df, floor));
    const auto lanes = hn::RebindMask(du, chosen);
    const Words order = falling(hn::BitCast(du, hn::Add(values, hn::Zero(df))));  // -0 becomes +0.
    hn::StoreInterleaved2(hn::Compress(hn::BitCast(du, hn::LoadU(di, list.ids + i)), lanes),
                          hn::Compress(order, lanes), du, halves + 2 * size);
    size += hn::CountTrue(df, chosen);
  });
  const std::size_t count = std::min(size, most);
  hwy::VQPartialSort(keys, size, count, hwy::SortAscending());
  for (std::size_t i = 0; i < count; i += kLanes) {
    Words id;
    Words order;
    hn::LoadInterleaved2(du, halves + 2 * i, id, order);
    hn::StoreN(hn::BitCast(di, id), di, ids + i, count - i);
    hn::StoreN(hn::BitCast(df, falling(order)), df, sorted + i, count - i);
  }
  return count;
}

// Exponential::logprob.
inline void to_logprobs(std::span<float> values, const Exponential& scale, float log_whole) {
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    const Floats gap =
        hn::Sub(hn::LoadN(df, &values[i], values.size() - i), hn::Set(df, scale.max));
    const Floats logprob = fused(gap, hn::Set(df, scale.to_nats), hn::Set(df, -log_whole));
    hn::StoreN(hn::Add(logprob, hn::Zero(df)), df, &values[i], values.size() - i);
  }
}

inline void to_logprobs(std::span<float> values, const Linear& scale, float log_whole) {
  for (float& value : values) value = scale.logprob(value, log_whole);
}

}  // namespace rollcast::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
