// Whole rows after filtering: softmax, renormalized probabilities and masked logits.
//
// The kept set is the one that `sample` finds for the same options, by the same code. Of the
// options, only the temperature, the filters, their order, `setting_indices`, `greedy_top_1`,
// `input`, `backend` and `launch` count.
#pragma once

#include "rollcast/sample.h"

namespace rollcast {

// A dense array of the input's shape, in f32, f16 or bf16, that does not overlap the input.
struct MatrixOutput {
  void* data;
  DType dtype = DType::f32;
};

// Each token's probability over the kept set, or 0. A row that is not valid becomes NaN, except
// that probabilities which are all 0 stay so.
void kept_probabilities(const Matrix& input, const SampleOptions& options, MatrixOutput out);

// The kept logits as they are, and -inf for the rest. A row that is not valid becomes NaN, except
// that logits which are all -inf stay so.
void kept_logits(const Matrix& logits, const SampleOptions& options, MatrixOutput out);

}  // namespace rollcast
