#include "base/text.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <mutex>
#include <set>

namespace rollcast {

Character first_character(std::string_view text) {
  utf8proc_int32_t code_point = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &code_point);
  return {code_point, length > 0 ? static_cast<std::size_t>(length) : 0};
}

bool is_utf8(std::string_view text) {
  while (const std::size_t length = first_character(text).length) text.remove_prefix(length);
  return text.empty();
}

std::string printable(std::string_view text, std::size_t max_bytes) {
  std::string result;
  while (!text.empty()) {
    if (result.size() >= max_bytes) return result + "...";
    const auto [code_point, length] = first_character(text);
    if (length > 0 && utf8proc_category(code_point) != UTF8PROC_CATEGORY_CC) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      const auto byte = static_cast<unsigned char>(text.front());
      result += byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string quote(std::string_view text) { return fmt::format("'{}'", printable(text, 400)); }

void warn(std::string_view message) {
  constexpr std::size_t kLineBytes = 4096;
  std::fputs(fmt::format("rollcast: warning: {}\n", printable(message, kLineBytes)).c_str(),
             stderr);
}

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (said.insert(message).second) warn(message);
}

std::string quote_some(std::span<const std::string> names) {
  if (names.empty()) return "none";
  const std::size_t shown = std::min<std::size_t>(names.size(), 8);
  std::string result = quote(names.front());
  for (std::size_t i = 1; i < shown; ++i) result += ", " + quote(names[i]);
  if (shown < names.size()) result += fmt::format(" and {} more", names.size() - shown);
  return result;
}

}  // namespace rollcast
