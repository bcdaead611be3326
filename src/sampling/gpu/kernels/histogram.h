// Tallies a range of keys over a work-group's part of a row, for a row too flat to gather.
//
// Each thread has bins of its own, so that this takes no atomics, however many tokens tie.
#pragma once

#include "sampling/gpu/kernels/distribution.h"
#include "sampling/gpu/kernels/pool.h"

namespace rollcast::sampling::gpu {

// Divides the keys from `high` down to `low` into kRowBins. The last bin also has all below `low`.
class RowBins {
 public:
  // Even steps in value suit logits, whose keys crowd around zero. Even steps in key suit
  // probabilities, and split any range.
  ROLLCAST_DEVICE RowBins(u32 low, u32 high, bool prefers_values)
      : high_(high),
        shift_(static_cast<int>(greater(static_cast<u32>(bits_in(high - low)), kBits) - kBits)) {
    const float span = value_of(high) - value_of(low);
    if (prefers_values && span > 0x1p-100F && span < kInfinity) per_value_ = (kRowBins - 1) / span;
  }

  // For a value up to `high`. It never falls as the value does.
  ROLLCAST_DEVICE u32 of(float value) const {
    return per_value_ > 0 ? by_value(value) : by_key(value);
  }

  ROLLCAST_DEVICE std::array<u32, kOctet> of(const Octet& values) const {
    std::array<u32, kOctet> bins;
    if (per_value_ > 0) {
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) bins[i] = by_value(values[i]);
    } else {
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) bins[i] = by_key(values[i]);
    }
    return bins;
  }

  // The greatest key from `low` to `high` that is in `bin` or a later one, or else `low` - 1.
  // Searching for it is exact, as inverting the arithmetic would not be. For a whole sub-group.
  ROLLCAST_DEVICE u32 edge(const Group& group, u32 bin, u32 low, u32 high) const {
    u32 key = low - 1;
    ROLLCAST_DO_NOT_UNROLL while (key < high) {
      const u32 step = (high - key) / group.width() + 1;
      const u32 ahead = step * (group.lane() + 1);
      key +=
          step * group.sub_sum(ahead <= high - key && of(value_of(key + ahead)) >= bin ? 1U : 0U);
      high = lesser(high, key + step - 1);
    }
    return key;
  }

 private:
  static constexpr u32 kBits = std::countr_zero(kRowBins);

  ROLLCAST_DEVICE u32 by_value(float value) const {
    const float sum = std::fma(value_of(high_) - value, per_value_, kRounder);
    return lesser(std::bit_cast<u32>(sum) - std::bit_cast<u32>(+kRounder), kRowBins - 1);
  }

  ROLLCAST_DEVICE u32 by_key(float value) const {
    return lesser((high_ - key_of(value)) >> shift_, kRowBins - 1);
  }

  u32 high_;
  int shift_;
  float per_value_ = 0;  // 0 for steps in key.
};

// A thread's bin has its count above its mass. A weight is below 2^41, so both fit for this long.
inline constexpr int kThreadMassBits = 52;
inline constexpr u32 kChunksPerThreadBin = (1 << 11) / kOctet;

struct HistogramMemory {
  std::array<u32, kMostThreads / 8> least;  // For each sub-group.
  std::array<u32, kMostThreads / 8> most;
};

// Adds the threads' bins to `out`, or starts it with them.
ROLLCAST_DEVICE void add_up_bins(const Group& group, const Mass* thread_bins, bool starts,
                                 Histogram& out) {
  ROLLCAST_DO_NOT_UNROLL for (u32 bin = group.sub(); bin < kRowBins; bin += subs_in(group)) {
    Tally own{0, 0};
    for (u32 thread = group.lane(); thread < group.size(); thread += group.width()) {
      const Mass both = thread_bins[bin * group.size() + thread];
      own = own + Tally{static_cast<u32>(both >> kThreadMassBits),
                        both & ((Mass{1} << kThreadMassBits) - 1)};
    }
    const Tally sum{group.sub_sum(own.count), group.sub_sum(own.mass)};
    if (group.lane() == 0) out.bins[bin] = starts ? sum : out.bins[bin] + sum;
  }
}

// It overwrites the pool. Barriers must come before it, and before `out` is read.
ROLLCAST_DEVICE void tally_run(const Group& group, const Distribution& distribution, const Run& run,
                               const Interval& wanted, const RowBins& bins, PoolMemory& pool,
                               HistogramMemory& local, Histogram& out) {
  const auto own = [&](u32 bin) -> Mass& {
    return pool.thread_bins[bin * group.size() + group.thread()];
  };
  float least = kInfinity;
  float most = -kInfinity;
  const auto add = [&](u32, u32, const Octet& values) {
    const Octet weights = distribution.scale.weigh(values);
    const auto places = bins.of(values);
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      if (!wanted.has(values[i])) continue;
      own(places[i]) += rounded(weights[i]) | Mass{1} << kThreadMassBits;
      least = std::fmin(least, values[i]);
      most = std::fmax(most, values[i]);
    }
  };
  u32 done = 0;
  do {
    const u32 size = lesser(run.size - done, kChunksPerThreadBin * subs_in(group));
    if (done > 0) group.barrier();
    ROLLCAST_UNROLL for (u32 bin = 0; bin < kRowBins; ++bin) own(bin) = 0;
    for_each_chunk<1>(group, distribution.row, Run{run[done], size}, add);
    const u32 least_key = group.sub_min(key_of(least));
    const u32 most_key = group.sub_max(key_of(most));
    if (group.lane() == 0) {
      local.least[group.sub()] = least_key;
      local.most[group.sub()] = most_key;
    }
    group.barrier();
    add_up_bins(group, pool.thread_bins.data(), done == 0, out);
    done += size;
  } while (done < run.size);
  if (group.thread() > 0) return;
  u32 least_key = kNanKey;
  u32 most_key = 0;
  ROLLCAST_DO_NOT_UNROLL for (u32 sub = 0; sub < subs_in(group); ++sub) {
    least_key = lesser(least_key, local.least[sub]);
    most_key = greater(most_key, local.most[sub]);
  }
  out.least = least_key;
  out.most = most_key;
}

}  // namespace rollcast::sampling::gpu
