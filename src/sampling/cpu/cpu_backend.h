// The fast back end for the host: SIMD chosen at run time, and no sort of the vocabulary.
#pragma once

#include "sampling/backend.h"

namespace rollcast::sampling {

const Backend& cpu_backend();

}  // namespace rollcast::sampling
