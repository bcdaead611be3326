// Shapes, slices, and views of tensors that someone else owns.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rollcast/dtype.h"

namespace rollcast {

using Shape = std::vector<std::int64_t>;

std::string to_string(const Shape& shape);  // "[576, 1536]"

// The size of a dense tensor. Throws if the shape is negative, overflows or ends inside a byte.
std::size_t byte_size(DType dtype, const Shape& shape);

// A box within a tensor: what one rank holds, or one worker wants.
struct Slice {
  Shape offsets;
  Shape extents;

  static Slice whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }

  bool contains(const Slice& inner) const;
  bool operator==(const Slice&) const = default;
  auto operator<=>(const Slice&) const = default;
};

// Where a tensor lies within the larger one that it is a part of.
struct Shard {
  Shape offsets;
  Shape whole;
};

class Device;

// A dense row-major tensor.
struct TensorView {
  std::string name;
  DType dtype;
  Shape shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // If it is set, `bytes` is valid while a copy of it lives.
  Device* device = nullptr;           // The accelerator that `bytes` is on. Null for the host.
  std::optional<Shard> shard;         // If it is only a part of the tensor of that name.
};

}  // namespace rollcast
