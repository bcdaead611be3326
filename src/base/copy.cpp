#include "base/copy.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/parallel.h"

namespace rollcast {
namespace {

// Small enough that threads finish together, even when one tensor is most of the bytes.
constexpr std::size_t kShareBytes = std::size_t{256} << 10;

// An ordinary store first reads the line that it overwrites, which is a third of the traffic.
// memcpy avoids that only for stretches longer than most tensors.
void copy_past_the_cache(const Copy& copy) {
  auto [to, from] = copy;
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;
  if (from.size() >= 64 * kLine) {
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % kLine;
    const std::size_t end = head + (from.size() - head) / kLine * kLine;
    std::memcpy(to, from.data(), head);
    for (std::size_t at = head; at < end; at += kLine) {
      const auto* in = reinterpret_cast<const __m128i*>(from.data() + at);
      auto* out = reinterpret_cast<__m128i*>(to + at);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) _mm_stream_si128(out + i, _mm_loadu_si128(in + i));
    }
    _mm_sfence();
    to += end;
    from = from.subspan(end);
  }
#endif
  std::memcpy(to, from.data(), from.size());
}

}  // namespace

void copy_in_parallel(std::span<const Copy> copies) {
  std::vector<Copy> shares;
  for (const auto& [to, from] : copies) {
    for (std::size_t at = 0; at < from.size(); at += kShareBytes) {
      shares.push_back({to + at, from.subspan(at, std::min(kShareBytes, from.size() - at))});
    }
  }
  parallel_for(shares.size(), [&](std::size_t i) { copy_past_the_cache(shares[i]); });
}

}  // namespace rollcast
