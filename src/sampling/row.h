// One row in host memory, read or written a value at a time.
#pragma once

#include <hwy/base.h>

#include <cstddef>
#include <cstdint>

#include "rollcast/sample.h"

namespace rollcast::sampling {

// Calls `body` with `data` as a pointer to f32, f16 or bf16 values, const if `Void` is.
template <typename Void, typename Body>
auto with_type(Void* data, DType dtype, Body body) {
  const auto as = [&]<typename T>(std::type_identity<T>) {
    return body(static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(data));
  };
  if (dtype == DType::f32) return as(std::type_identity<float>());
  if (dtype == DType::f16) return as(std::type_identity<hwy::float16_t>());
  return as(std::type_identity<hwy::bfloat16_t>());
}

struct Row {
  static Row of(const Matrix& matrix, std::size_t row) {
    const std::int64_t first = static_cast<std::int64_t>(row) * matrix.row_stride;
    return {with_type(matrix.data, matrix.dtype,
                      [&](auto* values) -> const void* { return values + first; }),
            matrix.dtype, static_cast<std::size_t>(matrix.columns)};
  }

  float operator[](std::size_t id) const {
    return with_type(data, dtype,
                     [&](auto* values) { return hwy::ConvertScalarTo<float>(values[id]); });
  }

  const void* data;
  DType dtype;
  std::size_t size;
};

struct RowOutput {
  // Rounds to nearest even.
  void set(std::size_t id, float value) const {
    with_type(data, dtype,
              [&]<typename T>(T* values) { values[id] = hwy::ConvertScalarTo<T>(value); });
  }

  void* data;
  DType dtype;
};

}  // namespace rollcast::sampling
