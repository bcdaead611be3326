// The memory behind a SampleResult. Python wraps a field as an array only when it is read.
#pragma once

#include <memory>
#include <string_view>

#include "bindings.h"
#include "rollcast/sample.h"

namespace rollcast::python {

class Outputs {
 public:
  Outputs(const Matrix& input, const SampleOptions& options, std::size_t ids_per_row,
          bool single_row);

  const SampleOutput& fields() const { return fields_; }

  // A NumPy array that keeps `owner` alive, or None if the call did not ask for the field.
  static nb::object view(nb::handle_t<Outputs> owner, std::string_view wanted, bool is_list);

 private:
  bool single_row_;
  SampleSizes widths_;  // Of one row, which an empty batch's sizes would not show.
  SampleOutput fields_;
  std::unique_ptr<std::byte[]> memory_;  // NOLINT(*-c-arrays)
};

}  // namespace rollcast::python
