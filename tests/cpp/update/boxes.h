// Random boxes and shardings, and slicing done the slow and obvious way.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>

#include "rollcast/tensor.h"

namespace rollcast {

inline std::int64_t up_to(std::mt19937_64& random, std::int64_t most) {
  return static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(most + 1));
}

// It may be empty, and often spans an axis.
inline Slice random_box(std::mt19937_64& random, const Shape& shape) {
  Slice box = Slice::whole(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (random() % 3 == 0) continue;
    box.offsets[axis] = up_to(random, shape[axis]);
    box.extents[axis] = up_to(random, shape[axis] - box.offsets[axis]);
  }
  return box;
}

// Boxes that tile the shape unevenly. Some may be empty.
inline std::vector<Slice> random_tiling(std::mt19937_64& random, const Shape& shape) {
  std::vector<Slice> boxes = {Slice::whole(shape)};
  for (auto splits = shape.empty() ? 0 : random() % 6; splits > 0; --splits) {
    Slice& low = boxes[random() % boxes.size()];
    const std::size_t axis = random() % shape.size();
    Slice high = low;
    low.extents[axis] = up_to(random, low.extents[axis]);
    high.offsets[axis] += low.extents[axis];
    high.extents[axis] -= low.extents[axis];
    boxes.push_back(high);
  }
  std::ranges::sort(boxes);
  boxes.erase(std::ranges::unique(boxes).begin(), boxes.end());
  return boxes;
}

inline std::vector<std::byte> values_in(const TensorView& whole, const Slice& box) {
  const auto width = static_cast<std::size_t>(bits_of(whole.dtype)) / 8;
  std::vector<std::byte> values(byte_size(whole.dtype, box.extents));
  for (std::size_t i = 0; i < values.size() / width; ++i) {
    std::int64_t place = 0;
    std::int64_t step = 1;
    auto rest = static_cast<std::int64_t>(i);
    for (std::size_t axis = whole.shape.size(); axis-- > 0; step *= whole.shape[axis]) {
      place += (box.offsets[axis] + rest % box.extents[axis]) * step;
      rest /= box.extents[axis];
    }
    std::memcpy(&values[i * width], &whole.bytes[static_cast<std::size_t>(place) * width], width);
  }
  return values;
}

inline TensorView shard_of(const TensorView& whole, const Slice& box) {
  const auto values = std::make_shared<std::vector<std::byte>>(values_in(whole, box));
  return {
      whole.name, whole.dtype, box.extents, *values, values, nullptr, {{box.offsets, whole.shape}}};
}

}  // namespace rollcast
