// Python's arrays and numbers as the library's matrices and arguments. Nothing is copied.
#pragma once

#include <nanobind/ndarray.h>

#include <string_view>

#include "place.h"

namespace rollcast::python {

// Keeps its array alive.
class MatrixArgument {
 public:
  // `source` speaks DLPack or the buffer protocol. NumPy has no bfloat16 of its own, so that comes
  // as 16-bit integers with `is_bfloat16` set.
  MatrixArgument(nb::handle source, bool is_bfloat16, std::string_view name,
                 const Place& place = Place(nb::none()));

  const Matrix& matrix() const { return matrix_; }
  bool is_single_row() const { return array_.ndim() == 1; }

 private:
  nb::ndarray<nb::ro> array_;
  Matrix matrix_;
};

// These name the argument when it has the wrong type, which nanobind's own conversions do not.
std::int64_t integer(nb::handle value, std::string_view name);
std::string_view text(nb::handle value, std::string_view name);

}  // namespace rollcast::python
