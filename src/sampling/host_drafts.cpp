#include <vector>

#include "base/parallel.h"
#include "sampling/drafts.h"
#include "sampling/float_mode.h"
#include "sampling/host_backend.h"

namespace rollcast::sampling {
namespace {

// -1 if the row has no distribution.
std::int32_t draw(const Row& row, std::uint64_t seed) {
  thread_local SampleResult result;
  rollcast::sample(
      {.data = row.data, .dtype = row.dtype, .columns = static_cast<std::int64_t>(row.size)},
      {.seed = seed, .logprobs = false, .input = InputKind::probabilities}, result);
  return result.valid[0] != 0 ? result.tokens[0] : -1;
}

Row excess(const Row& target, const Row& draft) {
  thread_local std::vector<float> values;
  values.resize(target.size);
  for (std::size_t id = 0; id < values.size(); ++id) values[id] = excess_of(target[id], draft[id]);
  return {values.data(), DType::f32, values.size()};
}

}  // namespace

void HostBackend::verify(const Drafts& drafts, const DraftSeeds& seeds, const Verdicts& out,
                         const Launch& /*launch*/) const {
  parallel_for(static_cast<std::size_t>(drafts.requests), [&](std::size_t request) {
    const StandardFloatMode mode;
    const Chain chain(drafts, seeds, request);
    const std::size_t last =
        chain.judge(out, [](const Matrix& matrix, std::size_t row, std::size_t id) {
          return Row::of(matrix, row)[id];
        });
    const Row target = Row::of(drafts.target_probabilities, chain.target_row(last));
    std::int32_t& token = out.tokens[chain.target_row(last)];
    if (chain.has_token(last)) {
      token = draw(excess(target, Row::of(drafts.draft_probabilities, chain.draft_row(last))),
                   chain.last_seed());
    }
    // After a whole chain, a padded draft, or a rejection that only rounding caused.
    if (token < 0) token = draw(target, chain.last_seed());
  });
}

}  // namespace rollcast::sampling
