// XXH3 compiled for AVX2, which more than doubles its speed. Packaged builds stop at SSE2.
#pragma once

#include <cstddef>

namespace rollcast {

// Writes the 16 canonical bytes.
void xxh3_avx2(const void* bytes, std::size_t size, void* digest);

}  // namespace rollcast
