// What goes into each of a device's buckets, where, and from whom. Pure: every rank derives the
// same.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "update/plan.h"
#include "update/routes.h"

namespace rollcast {

// As a root: nobody broadcasts it, and each rank uploads it itself.
inline constexpr int kEachRank = -1;

struct Seat {
  Part part;
  std::size_t offset;
  int root;  // An index among the receivers.

  bool is_uploaded_by(int receiver) const { return root == kEachRank || root == receiver; }
};

// One bucket. The seats are in the manifest's order, and those of one root are side by side.
struct Cargo {
  std::vector<Seat> seats;
  std::size_t bytes = 0;  // With padding.
};

struct Schedule {
  std::vector<Cargo> cargoes;
  std::size_t buffer_bytes = 1;  // Enough for any of them.
};

struct BucketSizes {
  std::size_t wanted;
  std::size_t largest_tensor;
  std::size_t largest_layer;  // Of those that one bucket could hold.
};

// A bucket is `chosen` if that is above 0. Otherwise it takes a layer and any tensor, up to
// `limit`.
BucketSizes device_bucket_sizes(const Manifest& manifest, std::span<const std::size_t> tensors,
                                std::size_t chosen, std::size_t limit, std::size_t budget);

// The size of bucket that lets so many buffers fit in `budget`, and if it can, a spare for a loader
// that keeps one. None if that would cut a layer, which some loaders need whole, or a tensor, which
// the worker would need room to put together.
std::optional<std::size_t> fit_buckets(BucketSizes sizes, std::size_t buffers, std::size_t budget);

// Every rank uploads everything.
Schedule schedule_direct(const Manifest& manifest, std::span<const std::size_t> tensors,
                         std::size_t bucket_bytes);

// A tensor's root is a receiver that holds it, or else one on a holder's host, or else any. The
// roots take turns, so that each uploads its next bucket while the others' are broadcast.
Schedule schedule_broadcast(const Catalog& catalog, std::span<const Receiver> receivers,
                            std::span<const std::size_t> tensors, std::size_t bucket_bytes);

}  // namespace rollcast
