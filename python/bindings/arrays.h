// Python's arrays and numbers as the library's matrices and settings. Nothing is copied.
#pragma once

#include <nanobind/ndarray.h>

#include <string_view>

#include "base/fail.h"
#include "bindings.h"
#include "rollcast/sample.h"

namespace rollcast::python {

// Keeps its array alive.
class MatrixArgument {
 public:
  // `source` speaks DLPack or the buffer protocol. NumPy has no bfloat16 of its own, so that comes
  // as 16-bit integers with `is_bfloat16` set.
  MatrixArgument(nb::handle source, bool is_bfloat16, std::string_view name);

  const Matrix& matrix() const { return matrix_; }
  bool is_single_row() const { return array_.ndim() == 1; }

 private:
  nb::ndarray<nb::ro> array_;
  Matrix matrix_;
};

// These name the argument when it has the wrong type, which nanobind's own conversions do not.
std::int64_t integer(nb::handle value, std::string_view name);
std::string_view text(nb::handle value, std::string_view name);

template <typename T>
using Vector = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

// `value` is a number, or a vector of T that outlives the result. The Python layer saw to that.
template <typename T>
PerRow<T> per_row(nb::handle value, std::string_view name) {
  if (!PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr())) {
    const auto vector = nb::cast<Vector<T>>(value, false);
    return std::span(vector.data(), vector.size());
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (double number = 0; nb::try_cast(value, number)) return static_cast<T>(number);
  } else {
    if (T number = 0; nb::try_cast(value, number, false)) return number;
    if (std::int64_t negative = 0; nb::try_cast(value, negative, false))
      return static_cast<T>(negative);
  }
  fail(Code::invalid_argument, "{} must be a 64-bit {}, got {}", name,
       std::is_integral_v<T> ? "integer" : "number", nb::repr(value).c_str());
}

}  // namespace rollcast::python
