// Batching::invariant rests on how libllama's kernels are written, which another build can change.
#pragma once

#include "serve/model/model.h"

namespace rollcast::serve {

// Runs a few tokens alone and in company, and throws unless their logits are the same bits.
void check_invariance(const Model& model);

}  // namespace rollcast::serve
