#include "rollcast/speculative.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "sampling/float_mode.h"
#include "sampling/host_backend.h"
#include "sampling/philox.h"

namespace rollcast {
namespace {

using sampling::Row;

void check(const Drafts& drafts, const DraftSeeds& seeds, const Verdicts& out) {
  const Matrix& draft = drafts.draft_probabilities;
  const Matrix& target = drafts.target_probabilities;
  for (const Matrix& matrix : {draft, target}) {
    sample_sizes(matrix, {.input = InputKind::probabilities});
    sampling::backend_for(SamplingBackend::cpu, matrix.device);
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

// -1 if the row has no distribution.
std::int32_t draw(const Row& row, std::uint64_t seed) {
  thread_local SampleResult result;
  sample({.data = row.data, .dtype = row.dtype, .columns = static_cast<std::int64_t>(row.size)},
         {.seed = seed, .logprobs = false, .input = InputKind::probabilities}, result);
  return result.valid[0] != 0 ? result.tokens[0] : -1;
}

// What the target has more of than the draft.
Row excess(const Row& target, const Row& draft) {
  thread_local std::vector<float> values;
  values.resize(target.size);
  for (std::size_t id = 0; id < values.size(); ++id)
    values[id] = std::max(target[id] - draft[id], 0.0F);
  return {values.data(), DType::f32, values.size()};
}

void verify_chain(const Drafts& drafts, const DraftSeeds& seeds, std::size_t request,
                  const Verdicts& out) {
  const auto length = static_cast<std::size_t>(drafts.length);
  const auto tokens = drafts.tokens.subspan(request * length, length);
  const auto draft = [&](std::size_t i) {
    return Row::of(drafts.draft_probabilities, request * length + i);
  };
  const auto target = [&](std::size_t i) {
    return Row::of(drafts.target_probabilities, request * (length + 1) + i);
  };
  // The high half of the stream keeps these numbers apart from those that drew the drafts.
  const auto random = [&](std::size_t i) {
    return sampling::random_bits(seeds.seed[request],
                                 static_cast<std::uint64_t>(seeds.position[request]),
                                 (i + 1) << 32 | (seeds.independent_rows ? request : 0));
  };
  const auto in_vocabulary = [&](std::size_t i) {
    return tokens[i] >= 0 && tokens[i] < drafts.target_probabilities.columns;
  };

  std::size_t emitted = length;
  out.accepted[request] = 0;
  for (std::size_t i = 0; i < length; ++i) {
    const auto id = static_cast<std::size_t>(tokens[i]);
    const float uniform = static_cast<float>(random(i) >> 40) * 0x1p-24F;
    if (in_vocabulary(i) && uniform * draft(i)[id] < target(i)[id]) {
      ++out.accepted[request];
    } else {
      emitted = std::min(emitted, i);
    }
  }
  out.emitted[request] = static_cast<std::int32_t>(emitted);

  const auto chain = out.tokens.subspan(request * (length + 1), length + 1);
  std::ranges::fill(chain, -1);
  for (std::size_t i = 0; i < emitted; ++i) chain[i] = static_cast<std::int32_t>(tokens[i]);
  if (emitted < length && in_vocabulary(emitted)) {
    chain[emitted] = draw(excess(target(emitted), draft(emitted)), random(length));
  }
  // After a whole chain, a padded draft, or a rejection that only rounding caused.
  if (chain[emitted] < 0) chain[emitted] = draw(target(emitted), random(length));
}

}  // namespace

void verify_drafts(const Drafts& drafts, const DraftSeeds& seeds, const Verdicts& out) {
  check(drafts, seeds, out);
  parallel_for(static_cast<std::size_t>(drafts.requests), [&](std::size_t request) {
    const sampling::StandardFloatMode mode;
    verify_chain(drafts, seeds, request, out);
  });
}

}  // namespace rollcast
