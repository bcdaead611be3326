#include "floor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "floor.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rollcast::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Four chains of integer maxima keep the loads, and nothing else, as the limit.
std::int32_t maximum(const std::int32_t* words, std::size_t count) {
  const hn::ScalableTag<std::int32_t> d;
  const std::size_t lanes = hn::Lanes(d);
  auto a = hn::Set(d, INT32_MIN);
  auto b = a;
  auto c = a;
  auto e = a;
  std::size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    a = hn::Max(a, hn::LoadU(d, words + i));
    b = hn::Max(b, hn::LoadU(d, words + i + lanes));
    c = hn::Max(c, hn::LoadU(d, words + i + 2 * lanes));
    e = hn::Max(e, hn::LoadU(d, words + i + 3 * lanes));
  }
  for (; i < count; i += lanes) a = hn::Max(a, hn::LoadNOr(a, d, words + i, count - i));
  return hn::ReduceMax(d, hn::Max(hn::Max(a, b), hn::Max(c, e)));
}

}  // namespace
}  // namespace rollcast::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rollcast::bench {

HWY_EXPORT(maximum);

std::int32_t read_once(const void* row, std::size_t bytes) {
  return HWY_DYNAMIC_DISPATCH(maximum)(static_cast<const std::int32_t*>(row), bytes / 4);
}

}  // namespace rollcast::bench
#endif
