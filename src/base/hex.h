// Bytes as hexadecimal text.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"

namespace rollcast {

inline constexpr std::string_view kHexDigits = "0123456789abcdef";

inline std::string to_hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    text += kHexDigits[static_cast<std::size_t>(byte) / 16];
    text += kHexDigits[static_cast<std::size_t>(byte) % 16];
  }
  return text;
}

inline std::vector<std::byte> from_hex(std::string_view text) {
  if (text.size() % 2 != 0 || text.find_first_not_of(kHexDigits) != std::string_view::npos) {
    fail(Code::corrupt, "expected pairs of hexadecimal digits");
  }
  std::vector<std::byte> bytes(text.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>(kHexDigits.find(text[2 * i]) * 16 +
                                      kHexDigits.find(text[2 * i + 1]));
  }
  return bytes;
}

}  // namespace rollcast
