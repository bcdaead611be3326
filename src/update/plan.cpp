#include "update/plan.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/names.h"

namespace rollcast {

void check_wants(const Manifest& manifest, std::span<const Want> wants) {
  for (const auto& [tensor, slice] : wants) {
    if (tensor >= manifest.entries().size()) {
      fail(Code::invalid_argument, "the loader wants tensor {} of {}", tensor,
           manifest.entries().size());
    }
    const ManifestEntry& entry = manifest.entries()[tensor];
    if (!entry.slice.contains(slice)) {
      fail(Code::shape_mismatch, "{}: the loader wants {} at {}, and the store has {} at {}",
           quote(entry.name), to_string(slice.extents), to_string(slice.offsets),
           to_string(entry.slice.extents), to_string(entry.slice.offsets));
    }
    if (bits_of(entry.dtype) < 8 && slice != entry.slice) {
      fail(Code::unsupported, "{}: {} values are packed, and cannot be sliced", quote(entry.name),
           name_of(entry.dtype));
    }
  }
}

std::vector<Want> in_order(std::vector<Want> wants) {
  if (!std::ranges::is_sorted(wants)) std::ranges::sort(wants);
  wants.erase(std::ranges::unique(wants).begin(), wants.end());
  return wants;
}

std::vector<Want> everything_in(const Manifest& manifest) {
  std::vector<Want> wants;
  wants.reserve(manifest.entries().size());
  for (const ManifestEntry& entry : manifest.entries())
    wants.push_back({wants.size(), entry.slice});
  return wants;
}

Manifest manifest_of(const Manifest& tensors, std::span<const Want> wants) {
  std::vector<ManifestEntry> entries;
  entries.reserve(wants.size());
  for (const auto& [tensor, slice] : wants) {
    entries.emplace_back(tensors.entries()[tensor]).slice = slice;
  }
  return Manifest::lay_out(std::move(entries));
}

std::size_t largest_layer(const Manifest& manifest, std::size_t limit) {
  const auto& entries = manifest.entries();
  std::size_t largest = 0;
  for (std::size_t first = 0, end = 0; first < entries.size(); first = end) {
    const std::string_view layer = layer_of(entries[first].name);
    std::size_t bytes = 0;
    for (; end < entries.size() && layer_of(entries[end].name) == layer; ++end) {
      bytes += entries[end].bytes();
    }
    if (end - first > 1 && bytes <= limit) largest = std::max(largest, bytes);
  }
  return largest;
}

std::size_t choose_bucket_bytes(const Manifest& manifest, std::size_t limit) {
  return std::min(std::max(largest_layer(manifest), 64 * limits::kMiB), limit);
}

std::vector<Bucket> plan_buckets(const Manifest& manifest, std::span<const std::size_t> tensors,
                                 std::size_t bucket_bytes,
                                 FunctionRef<bool(std::size_t)> is_remote) {
  const std::size_t stretch =
      std::max<std::size_t>(bucket_bytes / limits::kPieceBytes, 1) * limits::kPieceBytes;
  const auto entry = [&](std::size_t i) -> auto& { return manifest.entries()[tensors[i]]; };

  std::vector<Bucket> buckets;
  std::size_t filled = 0;
  const auto make_room = [&](std::size_t bytes) {
    if (!buckets.empty() && filled + bytes <= bucket_bytes) return;
    if (buckets.empty() || !buckets.back().empty()) buckets.emplace_back();
    filled = 0;
  };
  const auto add = [&](std::size_t tensor, std::size_t bytes) {
    const std::size_t step = bytes > bucket_bytes && is_remote(tensor) ? stretch : bytes;
    std::size_t begin = 0;
    do {
      make_room(bytes);
      buckets.back().push_back({tensor, begin, std::min(step, bytes - begin)});
      filled += bytes;
    } while ((begin += step) < bytes);
  };
  for (std::size_t first = 0, end = 0; first < tensors.size(); first = end) {
    const std::string_view layer = layer_of(entry(first).name);
    std::size_t layer_bytes = 0;
    for (; end < tensors.size() && layer_of(entry(end).name) == layer; ++end) {
      layer_bytes += entry(end).bytes();
    }
    if (layer_bytes <= bucket_bytes) make_room(layer_bytes);
    for (std::size_t i = first; i < end; ++i) add(tensors[i], entry(i).bytes());
  }
  return buckets;
}

}  // namespace rollcast
