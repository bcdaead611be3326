#include "checkpoint/names.h"

#include <algorithm>
#include <cstring>

namespace rollcast {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::size_t leading_digits(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
}

}  // namespace

bool name_less(std::string_view a, std::string_view b) {
  // Only the first difference counts, with the number that it is in.
  const std::size_t shorter = std::min(a.size(), b.size());
  std::size_t same = 0;
  while (same + 8 <= shorter && std::memcmp(&a[same], &b[same], 8) == 0) same += 8;
  while (same < shorter && a[same] == b[same]) ++same;
  while (same > 0 && is_digit(a[same - 1])) --same;
  a.remove_prefix(same);
  b.remove_prefix(same);
  const std::size_t digits_a = leading_digits(a);
  const std::size_t digits_b = leading_digits(b);
  return digits_a > 0 && digits_b > 0 && digits_a != digits_b ? digits_a < digits_b : a < b;
}

std::string_view layer_of(std::string_view name) {
  for (std::size_t start = 0, dot = 0; (dot = name.find('.', start)) != std::string_view::npos;
       start = dot + 1) {
    if (dot > start && leading_digits(name.substr(start)) == dot - start)
      return name.substr(0, dot + 1);
  }
  return name;
}

}  // namespace rollcast
