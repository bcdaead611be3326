// A row, and what its maximum says about its weights.
#pragma once

#include "sampling/gpu/kernels/row.h"
#include "sampling/scale.h"

namespace rollcast::sampling::gpu {

// Either kind of scale, so that the kernels are compiled once for both.
class AnyScale {
 public:
  ROLLCAST_DEVICE AnyScale() {}  // NOLINT(*-equals-default,*-member-init): it lies in local memory.
  ROLLCAST_DEVICE explicit AnyScale(const Exponential& scale)
      : exponential_(scale), is_linear_(false) {}
  ROLLCAST_DEVICE explicit AnyScale(const Linear& scale) : linear_(scale), is_linear_(true) {}

  ROLLCAST_DEVICE bool is_linear() const { return is_linear_; }
  ROLLCAST_DEVICE float max() const { return is_linear_ ? linear_.max : exponential_.max; }

  // The smallest value that can be kept at all.
  ROLLCAST_DEVICE float least() const {
    return is_linear_ ? +Linear::kLeast : +Exponential::kLeast;
  }

  ROLLCAST_DEVICE float weigh(float x) const {
    return is_linear_ ? linear_.weigh(x) : exponential_.weigh(x);
  }

  ROLLCAST_DEVICE Octet weigh(Octet values) const {
    if (is_linear_) {
      ROLLCAST_UNROLL for (float& x : values) x = linear_.weigh(x);
    } else {
      ROLLCAST_UNROLL for (float& x : values) x = exponential_.weigh(x);
    }
    return values;
  }

  ROLLCAST_DEVICE float logprob(float x, float log_whole) const {
    return is_linear_ ? linear_.logprob(x, log_whole) : exponential_.logprob(x, log_whole);
  }

  ROLLCAST_DEVICE float value_of(float share) const {
    return is_linear_ ? linear_.value_of(share) : exponential_.value_of(share);
  }

 private:
  union {
    Exponential exponential_;
    Linear linear_;
  };
  bool is_linear_;
};

ROLLCAST_DEVICE Mass sum_of(const Octet& weights) {
  Mass sum = 0;
  ROLLCAST_UNROLL for (const float weight : weights) sum += rounded(weight);
  return sum;
}

struct Distribution {
  Distribution() = default;

  // `max` is NaN if the row has one, or a negative probability.
  ROLLCAST_DEVICE Distribution(const Job& job, const Settings& settings, float max)
      : row(job, settings.input_row),
        exists(settings.is_valid && max > row.padding &&
               (!job.is_probabilities || max < kInfinity)) {
    if (!exists) return;
    row.is_infinite = max == kInfinity;
    scale = job.is_probabilities
                ? AnyScale(Linear(max))
                : AnyScale(Exponential(row.is_infinite ? 0 : max,
                                       row.is_infinite ? 1 : settings.temperature));
  }

  // The keys that can be kept.
  ROLLCAST_DEVICE u32 top() const { return key_of(scale.max()); }
  ROLLCAST_DEVICE u32 least() const { return key_of(scale.least()); }

  Row row;
  AnyScale scale;
  bool exists;  // Otherwise there is no scale.
};

}  // namespace rollcast::sampling::gpu
