// The stages around the one draw that verifying a chain of drafts needs.
#pragma once

#include "sampling/drafts.h"
#include "sampling/gpu/kernels/passes.h"

namespace rollcast::sampling::gpu {

// Writes this part of the row to draw from: the target's, less the draft's if there is one. Returns
// the key of this thread's largest value.
ROLLCAST_DEVICE u32 write_next_row(const Group& group, const DraftJob& job, const Part& part,
                                   const Row& target, const Row* draft) {
  const RowWriter out({job.rows}, part.output, target.size);
  u32 most = 0;
  for_each_chunk<kChunksAtOnce>(group, target, part.run_of(job.chunks),
                                [&](u32, u32 first, Octet values) {
                                  if (draft != nullptr) {
                                    const Octet drafted = draft->load(first);
                                    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
                                      values[i] = excess_of(values[i], drafted[i]);
                                    }
                                  }
                                  most = greater(most, maximum_in(values, false));
                                  out.store(first, values);
                                });
  return most;
}

ROLLCAST_DEVICE void judge(const Group& group, const DraftJob& job) {
  const Cluster cluster(group, job.cluster);
  const Chain chain(job.drafts, job.seeds, cluster.output);
  const auto vocab = static_cast<std::size_t>(job.drafts.target_probabilities.columns);
  if (cluster.leads() && group.thread() == 0) {
    chain.judge(job.out, [&](const Matrix& matrix, std::size_t row, std::size_t id) {
      return Row(matrix, row, vocab, 0).stored(static_cast<u32>(id));
    });
    job.row_seeds[cluster.output] = chain.last_seed();
  }
  group.cluster_barrier(cluster.parts);
  const auto last = static_cast<std::size_t>(job.out.emitted[cluster.output]);
  const Row target(job.drafts.target_probabilities, chain.target_row(last), vocab, 0);
  if (chain.has_token(last)) {
    Row draft(job.drafts.draft_probabilities, chain.draft_row(last), vocab, 0);
    draft.align_with(target);
    const u32 stripes = cluster.parts * subs_in(group);
    u32* maxima = cluster.in(job.stripe_maxima, stripes);
    const u32 own = group.sub_max(write_next_row(group, job, cluster, target, &draft));
    if (group.lane() == 0) maxima[cluster.stripe(group)] = own;
    group.cluster_barrier(cluster.parts);
    const u32 most = group.sub_max(lanes_maximum(group, maxima, stripes));
    if (most > key_of(0) && most < key_of(kInfinity)) return;
  }
  // After a whole chain, a padded draft, or a rejection that only rounding caused.
  write_next_row(group, job, cluster, target, nullptr);
}

ROLLCAST_DEVICE void settle(const Group& group, const DraftJob& job) {
  const u32 request = group.output();
  if (group.thread() > 0 || job.valid[request] == 0) return;
  const auto last = static_cast<std::size_t>(job.out.emitted[request]);
  job.out.tokens[Chain(job.drafts, job.seeds, request).target_row(last)] = job.tokens[request];
}

}  // namespace rollcast::sampling::gpu
