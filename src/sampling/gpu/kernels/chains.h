// The stages around the one draw that verifying a chain of drafts needs.
#pragma once

#include "sampling/drafts.h"
#include "sampling/gpu/kernels/row.h"

namespace rollcast::sampling::gpu {

struct JudgeMemory {
  u32 last;
  u32 maximum;  // Of the excess, as a key.
};

ROLLCAST_DEVICE void judge(const Group& group, const DraftJob& job, JudgeMemory& local) {
  const Chain chain(job.drafts, job.seeds, group.index());
  const auto vocab = static_cast<std::size_t>(job.drafts.target_probabilities.columns);
  if (group.thread() == 0) {
    local.maximum = 0;
    local.last = static_cast<u32>(
        chain.judge(job.out, [&](const Matrix& matrix, std::size_t row, std::size_t id) {
          return Row(matrix, row, vocab, 0).stored(static_cast<u32>(id));
        }));
    job.row_seeds[group.index()] = chain.last_seed();
  }
  group.barrier();
  const Row target(job.drafts.target_probabilities, chain.target_row(local.last), vocab, 0);
  float* row = job.rows + group.index() * vocab;
  // Returns this thread's largest.
  const auto write = [&](const Row* draft) {
    float max = 0;
    for (u32 first = group.thread(); first < target.size; first += kOctet * group.size()) {
      const Octet values = target.stored_every(group.size(), first);
      const Octet drafted = draft ? draft->stored_every(group.size(), first) : Octet{};
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
        const float value = draft ? excess_of(values[i], drafted[i]) : values[i];
        if (first + i * group.size() < target.size) row[first + i * group.size()] = value;
        max = Group::max_or_nan(max, value);
      }
    }
    return max;
  };
  if (chain.has_token(local.last)) {
    const Row draft(job.drafts.draft_probabilities, chain.draft_row(local.last), vocab, 0);
    const float max = write(&draft);
    Group::raise(&local.maximum, std::isnan(max) ? kNanKey : key_of(max));
    group.barrier();
    if (local.maximum > key_of(0) && local.maximum < key_of(kInfinity)) return;
  }
  write(nullptr);  // After a whole chain, a padded draft, or a rejection that only rounding caused.
}

ROLLCAST_DEVICE void settle(const Group& group, const DraftJob& job) {
  const u32 request = group.index();
  if (group.thread() > 0 || job.valid[request] == 0) return;
  const auto last = static_cast<std::size_t>(job.out.emitted[request]);
  job.out.tokens[Chain(job.drafts, job.seeds, request).target_row(last)] = job.tokens[request];
}

}  // namespace rollcast::sampling::gpu
