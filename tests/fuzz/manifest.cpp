// Manifests, alone and in the two forms that carry them between jobs: a holder's record, and metas.
#include "rollcast/metas.h"
#include "target.h"
#include "update/catalog.h"

namespace rollcast::fuzz {
namespace {

void check(const Catalog& catalog) {
  for (std::size_t i = 0; const ManifestEntry& entry : catalog.manifest().entries()) {
    for (const Place& place : catalog.places_of(i++)) {
      require(place.entry->name == entry.name && place.entry->bytes() == entry.bytes());
      require(catalog.holders()[place.holder].contact.zmq.empty() ||
              place.digests.size() == pieces_in(entry.bytes()));
    }
  }
}

}  // namespace

std::vector<Bytes> seeds() {
  const Manifest manifest = Manifest::lay_out({{"h.2.a", DType::u8, {3}, Slice::whole({3})},
                                               {"h.10.b", DType::bf16, {8, 6}, {{4, 0}, {4, 6}}}});
  const Holder holder{1, {"host", "@l", "a:1", ""}, "", {{7, manifest, std::vector<Digest>(2)}}};
  const Metas metas(std::make_shared<const Catalog>(std::vector{holder, holder}));
  return {tagged(0, manifest.serialize()), tagged(1, holder.serialize()),
          tagged(2, as_bytes(metas.to_json()))};
}

void consume(std::span<const std::byte> input) {
  const auto rest = input.subspan(1);
  if (input[0] == std::byte{0}) {
    const Manifest manifest = Manifest::parse(rest);
    require(std::ranges::equal(manifest.serialize(), rest));
    for (const ManifestEntry& entry : manifest.entries()) {
      require(entry.offset + entry.bytes() <= manifest.store_bytes());
    }
  } else if (input[0] == std::byte{1}) {
    check(Catalog({Holder::parse(rest)}));
  } else {
    const Metas metas = Metas::from_json(as_text(rest));
    check(*metas.catalog());
    require(Metas::from_json(metas.to_json()).manifest() == metas.manifest());
  }
}

}  // namespace rollcast::fuzz
