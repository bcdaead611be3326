// The two passes over a whole row, which note what each chunk and each stripe holds.
#pragma once

#include "sampling/gpu/kernels/distribution.h"
#include "sampling/gpu/kernels/parts.h"

namespace rollcast::sampling::gpu {

ROLLCAST_DEVICE float minimum_in(const Octet& values) {
  float min = values[0];
  ROLLCAST_UNROLL for (u32 i = 1; i < kOctet; ++i) min = std::fmin(min, values[i]);
  return min;
}

// As a key.
ROLLCAST_DEVICE u32 maximum_in(const Octet& values, bool are_probabilities) {
  float max = values[0];
  ROLLCAST_UNROLL for (u32 i = 1; i < kOctet; ++i) max = Group::max_or_nan(max, values[i]);
  return std::isnan(max) || (are_probabilities && minimum_in(values) < 0) ? kNanKey : key_of(max);
}

ROLLCAST_DEVICE void scan_part(const Group& group, const Job& job, const Part& part) {
  const std::size_t input_row = job.settings.input_row(part.output);
  u32 most = 0;
  if (input_row < job.settings.rows) {
    u32* maxima = part.in(job.workspace.maxima, job.chunks);
    float* samples = part.in(job.workspace.samples, job.chunks);
    for_each_chunk<kChunksAtOnce>(group, Row(job, input_row), part.run_of(job.chunks),
                                  [&](u32 chunk, u32, const Octet& values) {
                                    const u32 key =
                                        group.sub_max(maximum_in(values, job.is_probabilities));
                                    most = greater(most, key);
                                    // Not the first lane, whose first places may lie before the
                                    // row.
                                    if (group.lane() != 1) return;
                                    maxima[chunk] = key;
                                    samples[chunk] = values[0];
                                  });
  }
  if (group.lane() == 0)
    part.in(job.workspace.stripe_maxima, job.stripes)[part.stripe(group)] = most;
}

// This lane's share of the stripes' maxima. Their `sub_max` is the row's.
ROLLCAST_DEVICE u32 lanes_maximum(const Group& group, const u32* stripe_maxima, u32 stripes) {
  u32 key = 0;
  for_each_loaded<2>(
      group.lane(), stripes, group.width(), [&](u32 stripe) { return stripe_maxima[stripe]; },
      [&](u32 one) { key = greater(key, one); });
  return key;
}

// With no filter everything is kept, so `counts` asks for its count and its least value too.
ROLLCAST_DEVICE void weigh_part(const Group& group, const Job& job, const Part& part,
                                const Distribution distribution, bool counts) {
  const AnyScale& scale = distribution.scale;
  Mass* masses = part.in(job.workspace.masses, job.chunks);
  Mass whole = 0;
  u32 count = 0;
  float least = kInfinity;
  const auto count_in = [&](const Octet& values) {
    if (const float min = minimum_in(values); min >= scale.least()) {
      count += kOctet;
      least = std::fmin(least, min);
      return;
    }
    ROLLCAST_UNROLL for (const float value : values) {
      if (value < scale.least()) continue;
      ++count;
      least = std::fmin(least, value);
    }
  };
  for_each_chunk<2>(group, distribution.row, part.run_of(job.chunks),
                    [&](u32 chunk, u32, const Octet& values) {
                      const Mass mass = group.sub_sum(sum_of(scale.weigh(values)));
                      whole += mass;
                      if (group.lane() == 0) masses[chunk] = mass;
                      if (counts) count_in(values);
                    });
  const Total total{whole, group.sub_sum(count), group.sub_min(key_of(least))};
  if (group.lane() == 0)
    part.in(job.workspace.stripe_totals, job.stripes)[part.stripe(group)] = total;
}

// A whole sub-group must call this.
ROLLCAST_DEVICE Total total_of_row(const Group& group, const Job& job, const Part& part) {
  Total own{0, 0, kNanKey};
  const Total* totals = part.in(job.workspace.stripe_totals, job.stripes);
  for_each_loaded<2>(
      group.lane(), job.stripes, group.width(), [&](u32 stripe) { return totals[stripe]; },
      [&](const Total& one) {
        own = {own.mass + one.mass, own.count + one.count, lesser(own.least, one.least)};
      });
  return {group.sub_sum(own.mass), group.sub_sum(own.count), group.sub_min(own.least)};
}

// The passes as stages of their own, for a device without clusters.

ROLLCAST_DEVICE void scan(const Group& group, const Job& job) {
  scan_part(group, job, Part(group, job.parts));
}

ROLLCAST_DEVICE void weigh(const Group& group, const Job& job) {
  Part part(group, job.parts);
  // Backwards, since what was scanned last may still be in the cache.
  part.output = static_cast<u32>(job.settings.outputs) - 1 - part.output;
  const Settings settings = job.settings.of(part.output);
  if (!settings.is_valid || !needs_masses(job, settings)) return;
  const u32* maxima = part.in(job.workspace.stripe_maxima, job.stripes);
  const Distribution distribution(
      job, settings, value_of(group.sub_max(lanes_maximum(group, maxima, job.stripes))));
  if (distribution.exists) weigh_part(group, job, part, distribution, is_unfiltered(settings));
}

}  // namespace rollcast::sampling::gpu
