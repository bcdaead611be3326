// What a rank that stages asks of a holder: a region of a shard, as a delta if that can be had.
//
// The request's key names the shard. The reply is a code of checkpoint/delta/codec.h, of which the
// bytes themselves are one. Its note is their digest, if that was asked for.
#pragma once

#include <optional>

#include "checkpoint/slicing.h"
#include "checkpoint/store.h"
#include "transport/pieces/piece_server.h"

namespace rollcast {

// Where a shard starts. No store's id is ever used again, so this names its values too.
struct ShardAddress {
  std::uint64_t store;
  std::uint64_t offset;

  bool operator==(const ShardAddress&) const = default;
};

struct Excerpt {
  DType dtype;
  Region region;
  std::optional<ShardAddress> base;  // The asker has the same region of this shard.
  bool needs_digest;

  Bytes serialize() const;
  static Excerpt parse(std::span<const std::byte> wire);

  // `old` is the base's store, or null if that is gone.
  transport::PieceLookup cut_from(const std::shared_ptr<const Store>& store, std::size_t offset,
                                  const std::shared_ptr<const Store>& old) const;
};

}  // namespace rollcast
