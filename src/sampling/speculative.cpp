#include "rollcast/speculative.h"

#include "base/fail.h"
#include "sampling/backend.h"

namespace rollcast {
namespace {

void check(const Drafts& drafts, const DraftSeeds& seeds, const Verdicts& out) {
  const Matrix& draft = drafts.draft_probabilities;
  const Matrix& target = drafts.target_probabilities;
  for (const Matrix& matrix : {draft, target}) {
    sample_sizes(matrix, {.input = InputKind::probabilities});
  }
  if (draft.device != target.device || draft.device_index != target.device_index) {
    fail(Code::invalid_argument,
         "the draft's and the target's probabilities are on different devices");
  }
  const std::int64_t requests = drafts.requests;
  if (requests < 0 || drafts.length < 0 || draft.rows != requests * drafts.length ||
      target.rows != draft.rows + requests || draft.columns != target.columns ||
      std::ssize(drafts.tokens) != draft.rows) {
    fail(Code::invalid_argument,
         "{} chains of {} tokens do not fit {} draft tokens, draft probabilities of [{}, {}] and "
         "target probabilities of [{}, {}]",
         requests, drafts.length, drafts.tokens.size(), draft.rows, draft.columns, target.rows,
         target.columns);
  }
  sample_sizes({.data = target.data, .rows = requests, .columns = 1},
               {.seed = seeds.seed, .position = seeds.position});
  if (std::ssize(out.tokens) != target.rows || std::ssize(out.accepted) != requests ||
      std::ssize(out.emitted) != requests) {
    fail(Code::invalid_argument, "the outputs must have {}, {} and {} elements", target.rows,
         requests, requests);
  }
}

}  // namespace

std::size_t workspace_bytes(const Drafts& drafts, std::optional<SamplingBackend> backend) {
  const Matrix& target = drafts.target_probabilities;
  sample_sizes(target, {.input = InputKind::probabilities});
  return sampling::backend_for(backend, target.device).workspace_bytes(drafts);
}

void verify_drafts(const Drafts& drafts, const DraftSeeds& seeds, const Verdicts& out,
                   const Launch& launch, std::optional<SamplingBackend> backend) {
  check(drafts, seeds, out);
  sampling::backend_for(backend, drafts.target_probabilities.device)
      .verify(drafts, seeds, out, launch);
}

}  // namespace rollcast
