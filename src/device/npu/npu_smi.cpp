#include "device/npu/npu_smi.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <string>
#include <utility>

#include "base/limits.h"

namespace rollcast::npu {
namespace {

std::string_view without_leading(std::string_view characters, std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The number in a line that starts "`label` : 12". Only the start counts, since a process's name
// comes later in its line and can be anything.
std::optional<int> field(std::string_view line, std::string_view label) {
  line = without_leading(" \t", line);
  if (!line.starts_with(label)) return std::nullopt;
  line = without_leading(" \t", line.substr(label.size()));
  if (!line.starts_with(':')) return std::nullopt;
  const std::vector<int> numbers = leading_numbers(line.substr(1));
  return numbers.empty() ? std::nullopt : std::optional(numbers[0]);
}

}  // namespace

std::vector<int> leading_numbers(std::string_view text) {
  constexpr std::string_view kGaps = ", \t\r";
  std::vector<int> numbers;
  while (!(text = without_leading(kGaps, text)).empty()) {
    const std::size_t length = std::min(text.find_first_of(kGaps), text.size());
    int number = -1;
    const char* end = text.data() + length;
    if (std::from_chars(std::to_address(text.begin()), end, number).ptr != end || number < 0) break;
    numbers.push_back(number);
    text.remove_prefix(length);
  }
  return numbers;
}

std::vector<MappedChip> parse_chip_map(std::string_view text) {
  std::vector<MappedChip> chips;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    const std::vector<int> row = leading_numbers(line);
    if (row.size() >= 3) chips.push_back({row[0], row[1], row[2]});
  }
  return chips;
}

std::optional<CardReport> parse_card_report(std::string_view text, int pid) {
  CardReport report{};
  bool has_seen_the_process = false;  // A chip's id comes after its processes.
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    report.chips = field(line, "Chip Count").value_or(report.chips);
    has_seen_the_process |= field(line, "Process id") == pid || field(line, "PID") == pid;
    if (const auto chip = field(line, "Chip ID");
        chip && std::exchange(has_seen_the_process, false)) {
      report.chips_in_use.push_back(*chip);
    }
  }
  const bool is_sound =
      report.chips >= 1 && std::cmp_less_equal(report.chips, limits::kNpusPerHost) &&
      !has_seen_the_process &&
      std::ranges::all_of(report.chips_in_use, [&](int chip) { return chip < report.chips; });
  return is_sound ? std::optional(report) : std::nullopt;
}

}  // namespace rollcast::npu
