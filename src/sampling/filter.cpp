#include "rollcast/filter.h"

#include "base/fail.h"
#include "sampling/backend.h"

namespace rollcast {
namespace {

void filter(const Matrix& input, const SampleOptions& options, sampling::Filtered what,
            MatrixOutput out) {
  const SampleOptions counted{.temperature = options.temperature,
                              .top_k = options.top_k,
                              .top_p = options.top_p,
                              .min_p = options.min_p,
                              .seed = 0,
                              .order = options.order,
                              .input = options.input,
                              .setting_indices = options.setting_indices,
                              .greedy_top_1 = options.greedy_top_1,
                              .launch = options.launch};
  const sampling::Batch batch(input, counted);
  sampling::check_float_type("the output", out.dtype);
  if (out.data == nullptr && input.rows > 0) fail(Code::invalid_argument, "the output is null");
  sampling::backend_for(options.backend, input.device).filter(batch, what, out);
}

}  // namespace

void kept_probabilities(const Matrix& input, const SampleOptions& options, MatrixOutput out) {
  filter(input, options, sampling::Filtered::probabilities, out);
}

void kept_logits(const Matrix& logits, const SampleOptions& options, MatrixOutput out) {
  if (options.input != InputKind::logits)
    fail(Code::invalid_argument, "kept_logits takes logits, not probabilities");
  filter(logits, options, sampling::Filtered::logits, out);
}

}  // namespace rollcast
