#include "checkpoint/digest.h"

#include <xxhash.h>

#include <bit>

namespace rollcast {

Digest digest_of(std::span<const std::byte> bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  return std::bit_cast<Digest>(canonical);
}

}  // namespace rollcast
