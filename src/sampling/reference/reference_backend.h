// The contract, written plainly over a full sort: the oracle of tests and the baseline of
// benchmarks.
#pragma once

#include "sampling/backend.h"

namespace rollcast::sampling {

const Backend& reference_backend();

}  // namespace rollcast::sampling
