#include "checkpoint/slicing.h"

namespace rollcast {
namespace {

// `block` is the held tensor with every axis before `axis` fixed.
void append(const Slice& held, const Slice& wanted, std::size_t axis,
            std::span<const std::byte> block, std::vector<std::byte>& to) {
  const std::size_t step = block.size() / static_cast<std::size_t>(held.extents[axis]);
  const auto count = static_cast<std::size_t>(wanted.extents[axis]);
  const auto skipped = static_cast<std::size_t>(wanted.offsets[axis] - held.offsets[axis]);
  const auto part = block.subspan(skipped * step, count * step);
  if (axis + 1 == held.extents.size()) {
    to.insert(to.end(), part.begin(), part.end());
    return;
  }
  for (std::size_t i = 0; i < count; ++i)
    append(held, wanted, axis + 1, part.subspan(i * step, step), to);
}

}  // namespace

std::vector<std::byte> copy_slice(const ManifestEntry& entry, std::span<const std::byte> held,
                                  const Slice& wanted) {
  if (wanted.extents.empty()) return {held.begin(), held.end()};
  std::vector<std::byte> copy;
  if (const std::size_t bytes = byte_size(entry.dtype, wanted.extents); bytes > 0) {
    copy.reserve(bytes);
    append(entry.slice, wanted, 0, held, copy);
  }
  return copy;
}

}  // namespace rollcast
