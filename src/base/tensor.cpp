#include "rollcast/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"

namespace rollcast {

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::size_t byte_size(DType dtype, const Shape& shape) {
  if (shape.size() > limits::kTensorAxes) {
    fail(Code::limit_exceeded, "a tensor has {} axes; the limit is {}", shape.size(),
         limits::kTensorAxes);
  }
  auto bits = static_cast<std::size_t>(bits_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(Code::invalid_argument, "shape {} is negative", to_string(shape));
    // Empty axes count as one here, so that no stride of an empty tensor overflows either.
    const auto factor = static_cast<std::size_t>(std::max<std::int64_t>(extent, 1));
    if (__builtin_mul_overflow(bits, factor, &bits) || bits / 8 > limits::kTensorBytes) {
      fail(Code::limit_exceeded, "shape {} is larger than the limit of {} bytes", to_string(shape),
           limits::kTensorBytes);
    }
  }
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  if (bits % 8 != 0) {
    fail(Code::invalid_argument, "{} values of shape {} end inside a byte", name_of(dtype),
         to_string(shape));
  }
  return bits / 8;
}

bool Slice::contains(const Slice& inner) const {
  const std::size_t axes = extents.size();
  if (inner.offsets.size() != axes || inner.extents.size() != axes) return false;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (inner.offsets[axis] < offsets[axis] || inner.extents[axis] < 0) return false;
    if (inner.extents[axis] > extents[axis] - (inner.offsets[axis] - offsets[axis])) return false;
  }
  return true;
}

}  // namespace rollcast
