// A checkpoint as a whole: its tensors, and every place that holds each. Immutable.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "checkpoint/digest.h"
#include "rollcast/manifest.h"
#include "transport/contact.h"

namespace rollcast {

struct StoreRecord {
  std::uint64_t id;
  Manifest manifest;
  std::vector<Digest> digests;  // None in a catalog that never leaves its process.
};

struct Holder {
  int rank = 0;
  transport::Contact contact;  // Empty in a catalog that never leaves its process.
  std::string rdma_device;
  std::vector<StoreRecord> stores;

  Bytes serialize() const;
  static Holder parse(std::span<const std::byte> wire);
};

struct Place {
  std::size_t holder;
  const StoreRecord* store;
  const ManifestEntry* entry;
  std::span<const Digest> digests;
};

class Catalog {
 public:
  // Throws if two holders have a tensor of one name and different content.
  explicit Catalog(std::vector<Holder> holders);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;
  ~Catalog() = default;

  const std::vector<Holder>& holders() const { return holders_; }
  const Manifest& manifest() const { return manifest_; }

  // At least one.
  std::span<const Place> places_of(std::size_t tensor) const {
    return std::span(places_).subspan(first_place_[tensor],
                                      first_place_[tensor + 1] - first_place_[tensor]);
  }

  // Equal for catalogs of the same stores.
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  void list_places();
  void check_same(const Place& one, const Place& other) const;

  std::vector<Holder> holders_;
  std::vector<Place> places_;
  std::vector<std::size_t> first_place_;
  Manifest manifest_;
  std::uint64_t fingerprint_ = 0;
};

// Stores' ids are random, so their sum names a set of them.
template <typename Stores, typename Id>
std::uint64_t fingerprint_of(const Stores& stores, Id id_of) {
  std::uint64_t sum = 0;
  for (const auto& store : stores) sum += std::invoke(id_of, store);
  return sum;
}

std::vector<Digest> digests_in(std::span<const std::byte> bytes);

}  // namespace rollcast
