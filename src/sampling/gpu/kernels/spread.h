// Writes whole rows of probabilities or logits, by the verdict of `finish`.
#pragma once

#include "sampling/gpu/kernels/distribution.h"
#include "sampling/gpu/kernels/parts.h"

namespace rollcast::sampling::gpu {

ROLLCAST_DEVICE void fill(const Group& group, const Row& row, const Run& run, const RowWriter& out,
                          float filler) {
  Octet values;
  ROLLCAST_UNROLL for (float& value : values) value = filler;
  ROLLCAST_DO_NOT_UNROLL for (u32 i = group.sub(); i < run.size; i += subs_in(group)) {
    out.store(row.first_id(group, run[i]), values);
  }
}

ROLLCAST_DEVICE void spread(const Group& group, const Job& job) {
  Part part(group, job.parts);
  // Backwards, since what was read last may still be in the cache.
  part.output = static_cast<u32>(job.settings.outputs) - 1 - part.output;
  const Settings settings = job.settings.of(part.output);
  const Verdict verdict = job.workspace.verdicts[part.output];
  const Distribution distribution(job, settings, verdict.max);
  const Row& row = distribution.row;
  const RowWriter out(job.rows_out, part.output, row.size);
  const Run run = part.run_of(job.chunks);
  const float dropped = job.wants_logits ? -kInfinity : 0;

  if (!distribution.exists) {
    // A row with nothing to keep passes through as it is, where it stays of its kind.
    const bool stays =
        settings.is_valid && verdict.max == row.padding && job.wants_logits != job.is_probabilities;
    return fill(group, row, run, out, stays ? dropped : NAN);
  }

  const float normalizer = 1.0F / static_cast<float>(verdict.mass);
  for_each_chunk<2>(group, row, run, [&](u32, u32 first, const Octet& values) {
    Octet results = job.wants_logits ? values : distribution.scale.weigh(values);
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      const float logit = row.is_infinite ? kInfinity : results[i];
      const float kept = job.wants_logits ? logit : results[i] * normalizer;
      const bool is_kept =
          settings.greedy ? first + i == verdict.token : values[i] >= verdict.cutoff;
      results[i] = is_kept ? kept : dropped;
    }
    out.store(first, results);
  });
}

}  // namespace rollcast::sampling::gpu
