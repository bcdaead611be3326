#include "sampling/cpu/select.h"

#include <algorithm>

namespace rollcast::sampling {
namespace {

// Pivots decide the time and never the result. Random ones leave no slow order of input.
float choose_pivot(const List& list) {
  thread_local std::uint64_t state = 1;
  const auto pick = [&] {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return list.values[(state >> 32) * list.size >> 32];
  };
  const float a = pick();
  const float b = pick();
  return std::clamp(pick(), std::min(a, b), std::max(a, b));
}

Kept extended(const Kept& kept, const Tally& tally, float pivot, const Scale& scale) {
  return {pivot, kept.count + tally.above + tally.equal,
          kept.mass + tally.mass + tally.equal * scale.weight(pivot)};
}

}  // namespace

// A quickselect over counts and masses at once. `kept` holds what is known to pass, all of it
// above the undecided tokens in `rest`.
Kept select(const Kernels& kernels, const List& candidates, const Scale& scale,
            const Limits& limits, List scratch) {
  Kept kept{kInfinity, 0, 0};
  List rest = candidates;
  // When only the floor can bind, everything usually passes, and the first round shows it.
  bool try_all = rest.size <= limits.count && limits.mass == kAnyMass;
  while (rest.size > 0 && !limits.reached_by(kept)) {
    const float pivot = try_all ? kernels.smallest(rest) : choose_pivot(rest);
    try_all = false;
    const Tally tally = kernels.tally(rest, pivot);
    if (pivot < limits.floor ||
        limits.reached_by({pivot, kept.count + tally.above, kept.mass + tally.mass})) {
      kernels.narrow(rest, pivot, kInfinity, scratch);
    } else {
      kept = extended(kept, tally, pivot, scale);
      if (tally.above + tally.equal == rest.size) break;
      kernels.narrow(rest, -kInfinity, pivot, scratch);
    }
    rest = scratch;
  }
  return kept;
}

}  // namespace rollcast::sampling
