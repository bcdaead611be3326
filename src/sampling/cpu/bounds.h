// Guesses at a value below which no token is kept, so that few tokens need gathering.
//
// A guess decides the time and never the result: the caller checks it against what it gathered.
// Each uses the scratch lists, and returns the scale's least value if it has nothing to say.
#pragma once

#include "sampling/cpu/scratch.h"

namespace rollcast::sampling {

struct Bounds {
  // Always has `k` tokens at or above it.
  float by_count(std::size_t k) const;

  // The value of a token so light that `tokens` of them fit in the mass that top-p drops. With
  // the size of the row for `tokens`, it always holds.
  float by_share(Mass dropped, std::size_t tokens) const;

  // Where a sample of the row suggests that top-p ends, with a margin.
  float by_sample(Mass dropped) const;

  const Kernels& kernels;
  const BlockedRow& row;
  const Scale& scale;
  Scratch& scratch;
};

}  // namespace rollcast::sampling
