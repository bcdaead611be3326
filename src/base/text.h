// Putting other people's text into messages and logs, so that it stays text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rollcast {

struct Character {
  std::int32_t code_point;
  std::size_t length;  // 0 if the text does not start with a whole, valid character.
};

Character first_character(std::string_view text);
bool is_utf8(std::string_view text);

// One line of valid UTF-8: control characters and stray bytes are escaped, and the excess is cut.
std::string printable(std::string_view text, std::size_t max_bytes);

// A printable name or path between single quotes.
std::string quote(std::string_view text);

// Writes one line to standard error.
void warn(std::string_view message);

// The same, unless this process has said these very words before.
void warn_once(const std::string& message);

// "'a', 'b', 'c' and 12 more"
std::string quote_some(std::span<const std::string> names);

}  // namespace rollcast
