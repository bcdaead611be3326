#include "checkpoint/slicing.h"

#include <algorithm>

namespace rollcast {

std::optional<Slice> overlap_of(const Slice& a, const Slice& b) {
  Slice common;
  for (std::size_t axis = 0; axis < a.extents.size(); ++axis) {
    const std::int64_t begin = std::max(a.offsets[axis], b.offsets[axis]);
    const std::int64_t end =
        std::min(a.offsets[axis] + a.extents[axis], b.offsets[axis] + b.extents[axis]);
    if (end <= begin) return std::nullopt;
    common.offsets.push_back(begin);
    common.extents.push_back(end - begin);
  }
  return common;
}

ManifestEntry entry_for(const TensorView& tensor) {
  if (!tensor.shard) return {tensor.name, tensor.dtype, tensor.shape, Slice::whole(tensor.shape)};
  return {tensor.name, tensor.dtype, tensor.shard->whole, {tensor.shard->offsets, tensor.shape}};
}

Region Region::of(const ManifestEntry& entry, const Slice& box) {
  Region region;
  region.run_ = region.bytes_ = byte_size(entry.dtype, box.extents);
  if (box == entry.slice) return region;  // Packed values are only ever taken whole.

  std::size_t step = region.run_ = static_cast<std::size_t>(bits_of(entry.dtype)) / 8;
  for (std::size_t axis = box.extents.size(); axis-- > 0;) {
    const auto count = static_cast<std::size_t>(box.extents[axis]);
    region.offset_ +=
        static_cast<std::size_t>(box.offsets[axis] - entry.slice.offsets[axis]) * step;
    if (region.run_ == step) {
      region.run_ *= count;
    } else if (count > 1) {
      region.axes_.push_back({count, step});
    }
    step *= static_cast<std::size_t>(entry.slice.extents[axis]);
  }
  return region;
}

Region Region::get(WireReader& in) {
  const auto number = [&](std::size_t least, std::size_t most) {
    const auto value = in.get<std::uint64_t>();
    if (value < least || value > most) fail(Code::corrupt, "a region has a size of {}", value);
    return value;
  };
  Region region;
  region.offset_ = number(0, limits::kTensorBytes);
  std::size_t total = region.run_ = number(1, limits::kTensorBytes);
  region.axes_ = in.get_list(limits::kTensorAxes, [&] {
    const std::size_t count = number(2, limits::kTensorBytes / total);
    total *= count;
    return Axis{count, number(1, limits::kTensorBytes / (count - 1))};
  });
  region.begin_ = number(0, total - 1);
  region.bytes_ = number(1, std::min(total - region.begin_, limits::kPieceBytes));
  return region;
}

void Region::put(WireWriter& out) const {
  for (const std::uint64_t number : {offset_, run_}) out.put(number);
  out.put_list(axes_, [&](const Axis& axis) {
    for (const std::uint64_t number : {axis.count, axis.step}) out.put(number);
  });
  for (const std::uint64_t number : {begin_, bytes_}) out.put(number);
}

Region Region::part(std::size_t begin, std::size_t bytes) const {
  Region part = *this;
  part.begin_ += begin;
  part.bytes_ = bytes;
  return part;
}

// Calls `visit(offset in memory, offset in the region, bytes)`.
template <typename Visit>
void Region::for_each_run(std::size_t memory_bytes, Visit visit) const {
  std::size_t skipped = begin_ % run_;
  for (std::size_t run = begin_ / run_, done = 0; done < bytes_; ++run, skipped = 0) {
    std::size_t at = offset_ + skipped;
    for (std::size_t rest = run; const Axis& axis : axes_) {
      at += rest % axis.count * axis.step;
      rest /= axis.count;
    }
    const std::size_t bytes = std::min(run_ - skipped, bytes_ - done);
    if (at + bytes > memory_bytes) fail(Code::corrupt, "a region lies outside its memory");
    visit(at, done, bytes);
    done += bytes;
  }
}

std::span<const std::byte> Region::read(std::span<const std::byte> memory, Bytes& scratch) const {
  if (!is_contiguous() && scratch.size() < bytes_) scratch.resize(bytes_);
  const std::byte* start = scratch.data();
  for_each_run(memory.size(), [&](std::size_t at, std::size_t done, std::size_t bytes) {
    if (is_contiguous()) {
      start = &memory[at];
    } else {
      std::memcpy(&scratch[done], &memory[at], bytes);
    }
  });
  return {start, bytes_};
}

void Region::write(std::span<const std::byte> bytes, std::span<std::byte> memory) const {
  for_each_run(memory.size(), [&](std::size_t at, std::size_t done, std::size_t count) {
    std::memcpy(&memory[at], &bytes[done], count);
  });
}

}  // namespace rollcast
