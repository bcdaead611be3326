// A call whose arguments have been checked: all that a back end is ever given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "sampling/settings.h"

namespace rollcast::sampling {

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

  // Without seeds in the options, its outputs draw from separate streams of a fresh one.
  CallSettings settings() const;

  // Absent when one of the output's own values is out of range. For settings in host memory.
  std::optional<Settings> settings_of(const CallSettings& call, std::size_t output) const;

 private:
  void check_settings() const;
  std::size_t ids_per_output() const;

  const Matrix* input_;
  const SampleOptions* options_;
  std::size_t outputs_;
  std::size_t vocab_;
  std::size_t requests_;
};

}  // namespace rollcast::sampling
