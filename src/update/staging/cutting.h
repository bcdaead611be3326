// From the shards that are held and the slices that are wanted to the copies between them. Pure.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/slicing.h"
#include "update/catalog.h"

namespace rollcast {

// At most limits::kPieceBytes, from one shard to one slice.
struct Cut {
  std::size_t shard;               // In the catalog's manifest.
  Region from;                     // Within that shard.
  std::size_t slice;               // In `Cutting::slices`.
  Region to;                       // Within that slice.
  const Digest* digest = nullptr;  // If the catalog has one for these very bytes.
};

struct Cutting {
  // `wants` are in order. The catalog must outlive the result.
  static Cutting of(const Catalog& catalog, std::span<const Want> wants);

  Manifest slices;  // As a mirror holds them.
  std::vector<Cut> cuts;
  Digest layout{};  // Equal where the cuts are, whatever the values and whoever holds them.
};

}  // namespace rollcast
