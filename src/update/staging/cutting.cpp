#include "update/staging/cutting.h"

#include "update/plan.h"

namespace rollcast {
namespace {

// A staged catalog can have a tensor both whole and in parts, so one shard that has it all wins.
std::pair<std::size_t, std::size_t> shards_for(const Catalog& catalog, const Want& want) {
  const auto [first, end] = catalog.shards_of(want.tensor);
  for (std::size_t shard = first; shard < end; ++shard) {
    if (catalog.manifest().entries()[shard].slice.contains(want.slice)) return {shard, shard + 1};
  }
  return {first, end};
}

}  // namespace

Cutting Cutting::of(const Catalog& catalog, std::span<const Want> wants) {
  Cutting cutting{manifest_of(catalog.tensors(), wants), {}, {}};
  WireWriter layout;
  layout.put_bytes(cutting.slices.serialize());
  for (std::size_t slice = 0; slice < wants.size(); ++slice) {
    for (auto [shard, end] = shards_for(catalog, wants[slice]); shard < end; ++shard) {
      const ManifestEntry& held = catalog.manifest().entries()[shard];
      const auto box = overlap_of(held.slice, wants[slice].slice);
      if (!box) continue;
      layout.put_slice(held.slice);
      const Region from = Region::of(held, *box);
      const Region to = Region::of(cutting.slices.entries()[slice], *box);
      const auto digests = catalog.places_of(shard)[0].digests;
      const bool has_digests = *box == held.slice && !digests.empty();
      for (std::size_t at = 0; at < from.bytes(); at += limits::kPieceBytes) {
        const std::size_t bytes = std::min(limits::kPieceBytes, from.bytes() - at);
        cutting.cuts.push_back({shard, from.part(at, bytes), slice, to.part(at, bytes),
                                has_digests ? &digests[at / limits::kPieceBytes] : nullptr});
      }
    }
  }
  cutting.layout = digest_of(layout.take());
  return cutting;
}

}  // namespace rollcast
