// Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011).
// It has no state, so a draw depends on nothing but its seed and its position.
#pragma once

#include <array>
#include <cstdint>

#include "sampling/anywhere.h"

namespace rollcast::sampling {

ROLLCAST_ANYWHERE std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                                      std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter[1] ^ key[0],
               static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter[3] ^ key[1],
               static_cast<std::uint32_t>(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

// `stream` tells apart rows that share a seed and a position and must still draw independently.
ROLLCAST_ANYWHERE std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position,
                                            std::uint64_t stream) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto words = philox({low(position), low(position >> 32), low(stream), low(stream >> 32)},
                            {low(seed), low(seed >> 32)});
  return std::uint64_t{words[1]} << 32 | words[0];
}

// Scales random bits to a point from 0 up to, but not including, `range`.
ROLLCAST_ANYWHERE std::uint64_t point_below(std::uint64_t range, std::uint64_t bits) {
  return high_product(range, bits);
}

}  // namespace rollcast::sampling
