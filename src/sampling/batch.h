// A call whose arguments have been checked: all that a back end is ever given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "rollcast/sample.h"

namespace rollcast::sampling {

// One output's settings, each in its range.
struct Settings {
  std::size_t input_row;
  bool greedy;
  float temperature;  // 1 when greedy.
  std::size_t top_k;  // SIZE_MAX when off.
  float top_p;
  float min_p;
  FilterOrder order;
  std::uint64_t random;

  bool has_top_k() const { return top_k != SIZE_MAX; }
  bool has_top_p() const { return top_p < 1; }
};

void check_float_type(std::string_view name, DType dtype);

// Borrows its arguments.
class Batch {
 public:
  // Throws for a bad shape, dtype or scalar. A bad per-row value only spoils its row.
  Batch(const Matrix& input, const SampleOptions& options);

  const Matrix& input() const { return *input_; }
  const SampleOptions& options() const { return *options_; }
  std::size_t outputs() const { return outputs_; }
  std::size_t vocab() const { return vocab_; }
  SampleSizes sizes() const;

  std::span<const std::int64_t> token_ids(std::size_t output) const;

  // Absent when one of the output's own values is out of range. Without seeds in the options,
  // outputs draw from separate streams of `fresh_seed`.
  std::optional<Settings> settings(std::size_t output, std::uint64_t fresh_seed) const;

 private:
  void check_settings() const;
  std::size_t ids_per_output() const;

  const Matrix* input_;
  const SampleOptions* options_;
  std::size_t outputs_;
  std::size_t vocab_;
};

}  // namespace rollcast::sampling
