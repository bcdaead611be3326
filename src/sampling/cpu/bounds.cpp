#include "sampling/cpu/bounds.h"

#include <algorithm>

#include "sampling/cpu/select.h"

namespace rollcast::sampling {
namespace {

// Of the weighed candidates.
float kth_largest(const Bounds& bounds, std::size_t k) {
  const float least = bounds.scale.least();
  const Kept top = select(bounds.kernels, bounds.scratch.candidates, bounds.scale,
                          {.count = k, .floor = least}, bounds.scratch.undecided);
  return top.count >= k ? top.cutoff : least;
}

}  // namespace

// The k-th largest maximum of disjoint groups has at least k tokens at or above it. With a few
// groups for each of the k, it has hardly more.
float Bounds::by_count(std::size_t k) const {
  const std::size_t lanes = kernels.lanes();
  if (k >= row.blocks * lanes) return scale.least();
  kernels.fold_maxima(row, std::min(row.blocks, divide_up(4 * k, lanes)), scratch.candidates);
  kernels.weigh(scratch.candidates, scale);
  return kth_largest(*this, k);
}

float Bounds::by_share(Mass dropped, std::size_t tokens) const {
  const Mass weight = dropped / tokens;
  return scale.value_of(std::min(1.0F, static_cast<float>(weight) / scale.weigh(scale.max())));
}

// A sample says little about the mass that is kept, which may sit in a few tokens. It says much
// about the mass that is dropped, which is spread over many.
float Bounds::by_sample(Mass dropped) const {
  constexpr std::size_t kOneIn = 64;
  if (row.whole_blocks() < kOneIn) return scale.least();
  List& sample = scratch.candidates;
  kernels.thin(row, kOneIn, sample);
  kernels.weigh(sample, scale);
  const Mass whole = kernels.tally(sample, -kInfinity).mass;
  const Mass kept_mass = whole - std::min(whole, dropped / kOneIn);
  const std::size_t kept =
      select(kernels, sample, scale, {.mass = kept_mass}, scratch.undecided).count;
  return kth_largest(*this, kept + 4 + static_cast<std::size_t>(3 * std::sqrt(kept)));
}

}  // namespace rollcast::sampling
