// From what is held and what is wanted to the transfers: pure functions, with no socket in sight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "rollcast/worker.h"

namespace rollcast {

// A tensor, or a stretch of one.
struct Part {
  std::size_t tensor;
  std::size_t begin;
  std::size_t bytes;

  bool operator==(const Part&) const = default;
};

using Bucket = std::vector<Part>;

// Throws unless every want lies within what the manifest holds.
void check_wants(const Manifest& manifest, std::span<const Want> wants);

// Sorted, with each one once.
std::vector<Want> in_order(std::vector<Want> wants);

std::vector<Want> everything_in(const Manifest& manifest);

// An entry for each want.
Manifest manifest_of(const Manifest& tensors, std::span<const Want> wants);

// Of the layers that have several tensors, and at most `limit` bytes.
std::size_t largest_layer(const Manifest& manifest, std::size_t limit = SIZE_MAX);

// The size of the largest layer, within bounds: at least enough to keep a link busy, at most
// `limit`.
std::size_t choose_bucket_bytes(const Manifest& manifest, std::size_t limit);

// Buckets end between layers wherever a layer fits in one, because some loaders fuse a layer's
// tensors only when they come in one call. A tensor larger than `bucket_bytes` goes alone, and if
// it `is_remote` it is cut into stretches of whole pieces, so that buffers need not grow with it.
std::vector<Bucket> plan_buckets(const Manifest& manifest, std::span<const std::size_t> tensors,
                                 std::size_t bucket_bytes,
                                 FunctionRef<bool(std::size_t)> is_remote);

}  // namespace rollcast
