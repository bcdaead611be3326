// What each fuzzer defines.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/wire.h"

namespace rollcast::fuzz {

std::vector<Bytes> seeds();

// It may throw an Error that blames the input. Anything else is a finding.
void consume(std::span<const std::byte> input);

inline void require(bool condition) {
  if (!condition) std::abort();
}

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes as_bytes(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

// Puts a byte in front, which tells `consume` what the rest is.
inline Bytes tagged(int tag, Bytes rest) {
  rest.insert(rest.begin(), static_cast<std::byte>(tag));
  return rest;
}

}  // namespace rollcast::fuzz
