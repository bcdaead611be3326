#include "update/catalog.h"

#include <algorithm>

#include "checkpoint/names.h"

namespace rollcast {

std::vector<Digest> digests_in(std::span<const std::byte> bytes) {
  if (bytes.size() % sizeof(Digest) != 0) fail(Code::corrupt, "a digest is cut short");
  std::vector<Digest> digests(bytes.size() / sizeof(Digest));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(digests)).begin());
  return digests;
}

Bytes Holder::serialize() const {
  WireWriter out;
  out.put(rank);
  contact.put(out);
  out.put_text(rdma_device);
  out.put_list(stores, [&](const StoreRecord& store) {
    out.put(store.id);
    out.put_bytes(store.manifest.serialize());
    out.put_bytes(std::as_bytes(std::span(store.digests)));
  });
  return out.take();
}

Holder Holder::parse(std::span<const std::byte> wire) {
  WireReader in(wire);
  const auto store = [&] {
    return StoreRecord{in.get<std::uint64_t>(),
                       Manifest::parse(in.get_bytes(limits::kMessageBytes)),
                       digests_in(in.get_bytes(limits::kMessageBytes))};
  };
  Holder holder{in.get<int>(), transport::Contact::get(in), in.get_text(limits::kNameBytes),
                in.get_list(limits::kStores, store)};
  in.expect_end();
  return holder;
}

Catalog::Catalog(std::vector<Holder> holders) : holders_(std::move(holders)) {
  std::erase_if(holders_, [](const Holder& holder) { return holder.stores.empty(); });
  list_places();
  std::ranges::stable_sort(places_, name_less,
                           [](const Place& place) -> auto& { return place.entry->name; });
  std::vector<ManifestEntry> entries;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (i > 0 && places_[i].entry->name == places_[i - 1].entry->name) {
      check_same(places_[i - 1], places_[i]);
    } else {
      first_place_.push_back(i);
      entries.push_back(*places_[i].entry);
    }
  }
  first_place_.push_back(places_.size());
  manifest_ = Manifest::lay_out(std::move(entries));
}

void Catalog::list_places() {
  for (std::size_t holder = 0; holder < holders_.size(); ++holder) {
    const bool has_digests = holders_.size() > 1 || !holders_[holder].contact.zmq.empty();
    fingerprint_ += fingerprint_of(holders_[holder].stores, &StoreRecord::id);
    for (const StoreRecord& store : holders_[holder].stores) {
      std::span<const Digest> rest = store.digests;
      for (const ManifestEntry& entry : store.manifest.entries()) {
        const std::size_t pieces = has_digests ? pieces_in(entry.bytes()) : 0;
        if (pieces > rest.size()) fail(Code::corrupt, "tensor {} lacks digests", quote(entry.name));
        places_.push_back({holder, &store, &entry, rest.first(pieces)});
        rest = rest.subspan(pieces);
      }
      if (!rest.empty()) fail(Code::corrupt, "a store has more digests than its tensors need");
    }
  }
}

void Catalog::check_same(const Place& one, const Place& other) const {
  const ManifestEntry& a = *one.entry;
  const ManifestEntry& b = *other.entry;
  if (a.dtype != b.dtype || a.shape != b.shape || a.slice != b.slice ||
      !std::ranges::equal(one.digests, other.digests)) {
    fail(Code::invalid_argument,
         "ranks {} and {} hold different tensors named {}; each tensor must be whole, and the same "
         "wherever it is",
         holders_[one.holder].rank, holders_[other.holder].rank, quote(a.name));
  }
}

}  // namespace rollcast
