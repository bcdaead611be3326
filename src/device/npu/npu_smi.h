// Reading what the driver's tool, npu-smi, prints. Only it knows the cards that the chips are on.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace rollcast::npu {

// The whole numbers that `text` starts with, between commas or blanks.
std::vector<int> leading_numbers(std::string_view text);

struct MappedChip {
  int card;
  int chip;
  int logic_id;  // What ASCEND_RT_VISIBLE_DEVICES counts in. A container has its own.
};

// From `npu-smi info -m`. Rows that are not a computing chip's are left out.
std::vector<MappedChip> parse_chip_map(std::string_view text);

struct CardReport {
  int chips;
  std::vector<int> chips_in_use;  // By the process that was asked about.
};

// From `npu-smi info -t proc-mem -i CARD`. Empty if the text is no such report.
std::optional<CardReport> parse_card_report(std::string_view text, int pid);

}  // namespace rollcast::npu
