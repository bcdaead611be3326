// The stages that stream over whole rows.
#pragma once

#include "sampling/gpu/kernels/row.h"

namespace rollcast::sampling::gpu {

struct ScanMemory {
  std::array<u32, kMostThreads / 8> maxima;  // For each sub-group.
};

ROLLCAST_DEVICE u32 maximum_in(const Octet& values, bool are_probabilities) {
  float max = values[0];
  float min = values[0];
  ROLLCAST_UNROLL for (u32 i = 1; i < kOctet; ++i) {
    max = Group::max_or_nan(max, values[i]);
    min = std::fmin(min, values[i]);
  }
  return std::isnan(max) || (are_probabilities && min < 0) ? kNanKey : key_of(max);
}

ROLLCAST_DEVICE void scan(const Group& group, const Job& job, ScanMemory& local) {
  const Share share(group, job, group.index());
  const std::size_t input_row = job.settings.input_row(share.output);
  if (input_row >= job.settings.rows) return;
  const auto values = Row(job, input_row).load(share.octets);
  u32 most = 0;
  ROLLCAST_UNROLL for (u32 i = 0; i < kChunksAtOnce; ++i) {
    const u32 key = group.sub_max(maximum_in(values[i], job.is_probabilities));
    most = greater(most, key);
    // From the middle, since a chunk's first places may lie before the row.
    if (group.lane() == 1 && share.first_chunk + i < job.chunks) {
      const std::size_t at = std::size_t{share.output} * job.chunks + share.first_chunk + i;
      job.workspace.maxima[at] = key;
      job.workspace.samples[at] = values[i][0];
    }
  }
  if (group.lane() == 0) local.maxima[group.sub()] = most;
  group.barrier();
  if (group.sub() != 0) return;
  for (u32 sub = group.lane(); sub * group.width() < group.size(); sub += group.width()) {
    most = greater(most, local.maxima[sub]);
  }
  most = group.sub_max(most);
  if (group.lane() == 0) job.workspace.part_maxima[group.index()] = most;
}

// With no filter, everything is kept, and its count and its least value are reported too.
template <typename Kind>
ROLLCAST_DEVICE void count_kept(const Group& group, const Job& job, const Octet& values,
                                std::size_t at) {
  u32 count = 0;
  float least = kInfinity;
  ROLLCAST_UNROLL for (const float value : values) {
    if (value < Kind::kLeast) continue;
    ++count;
    least = std::fmin(least, value);
  }
  count = group.sub_sum(count);
  const u32 key = group.sub_min(key_of(least));
  if (group.lane() != 0) return;
  job.workspace.counts[at] = count;
  job.workspace.minima[at] = key;
}

ROLLCAST_DEVICE void weigh(const Group& group, const Job& job) {
  // Backwards, since what was scanned last may still be in the cache.
  const auto places = static_cast<u32>(job.settings.outputs) * job.parts;
  const Share share(group, job, places - 1 - group.index());
  const Settings settings = job.settings.of(share.output);
  if (!settings.is_valid || !needs_masses(job, settings)) return group.await_earlier_stages();
  Row row(job, settings.input_row);
  auto values = row.load(share.octets);
  group.await_earlier_stages();
  with_scale(
      job, settings, maximum_of(group, job, share.output), row,
      [&]<typename Kind>(const Kind& scale) {
        ROLLCAST_UNROLL for (u32 i = 0; i < kChunksAtOnce; ++i) {
          if (share.first_chunk + i >= job.chunks) break;
          if (row.is_infinite) {
            ROLLCAST_UNROLL for (float& value : values[i]) value = row.seen(value);
          }
          Mass mass = 0;
          ROLLCAST_UNROLL for (const float value : values[i]) mass += rounded(scale.weigh(value));
          mass = group.sub_sum(mass);
          const std::size_t at = std::size_t{share.output} * job.chunks + share.first_chunk + i;
          if (group.lane() == 0) job.workspace.masses[at] = mass;
          if (is_unfiltered(settings)) count_kept<Kind>(group, job, values[i], at);
        }
      });
}

// Rounds to nearest even.
ROLLCAST_DEVICE void store(const MatrixOutput& out, std::size_t at, float value) {
  if (out.dtype == DType::f32) {
    static_cast<float*>(out.data)[at] = value;
    return;
  }
  const auto bits = std::bit_cast<u32>(value);
  auto half = static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  // Devices differ in the NaN that they convert to.
  if (out.dtype == DType::f16) half = std::isnan(value) ? 0x7e00 : Group::narrow(value);
  static_cast<std::uint16_t*>(out.data)[at] = half;
}

ROLLCAST_DEVICE void spread(const Group& group, const Job& job) {
  const u32 output = group.index() / job.parts;
  const u32 first =
      group.index() % job.parts * group.size() * kChunksAtOnce * kOctet + group.thread();
  const Settings settings = job.settings.of(output);
  Row row(job, output);
  const auto write = [&](auto result_of) {
    for (u32 round = 0; round < kChunksAtOnce; ++round) {
      const auto id_of = [&](u32 i) { return first + (round * kOctet + i) * group.size(); };
      const Octet values = row.stored_every(group.size(), id_of(0));
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
        if (id_of(i) >= row.size) break;
        store(job.rows_out, std::size_t{output} * row.size + id_of(i),
              result_of(id_of(i), values[i]));
      }
    }
  };
  group.await_earlier_stages();
  const float max = maximum_of(group, job, output);
  const float dropped = job.wants_logits ? -kInfinity : 0;
  const bool is_done = with_scale(job, settings, max, row, [&](const auto& scale) {
    const Verdict verdict = job.workspace.verdicts[output];
    const float normalizer = 1.0F / static_cast<float>(verdict.mass);
    write([&](u32 id, float value) {
      if (settings.greedy ? id != verdict.token : row.seen(value) < verdict.cutoff) return dropped;
      return job.wants_logits ? value : scale.weigh(row.seen(value)) * normalizer;
    });
  });
  if (is_done) return;
  // A row with nothing to keep passes through as it is, where it stays of its kind.
  const bool stays =
      settings.is_valid && max == row.padding && job.wants_logits != job.is_probabilities;
  write([&](u32, float) { return stays ? dropped : NAN; });
}

}  // namespace rollcast::sampling::gpu
