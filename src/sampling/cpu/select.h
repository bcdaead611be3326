// Finding a cutoff among candidates without sorting them. Every filter goes through here.
#pragma once

#include "sampling/cpu/kernels.h"

namespace rollcast::sampling {

// A token is kept when fewer than `count` tokens and less than `mass` lie strictly above it,
// and it is not below `floor`.
struct Limits {
  std::size_t count = SIZE_MAX;
  Mass mass = kAnyMass;
  float floor = kLowest;

  // Whether nothing below `kept` can pass.
  bool reached_by(const Kept& kept) const { return kept.count >= count || kept.mass >= mass; }
};

// The candidates that pass `limits`. They are weighed, and `scratch` has room for them all.
Kept select(const Kernels& kernels, const List& candidates, const Scale& scale,
            const Limits& limits, List scratch);

}  // namespace rollcast::sampling
