// Who stages for whom. Pure: every rank derives the same from what all have said.
#pragma once

#include <span>
#include <vector>

#include "update/routes.h"

namespace rollcast {

struct Claim {
  Digest layout;        // Of the cuts that the rank lacks.
  std::uint64_t bases;  // Its mirror's fingerprint.

  Bytes serialize() const;
  static Claim parse(std::span<const std::byte> wire);
};

// Ranks of one host that lack the same share the first one's mirror. Those first ranks form a chain
// across hosts, if they have the same bases too.
struct Role {
  const Receiver* lender = nullptr;    // If there is one, this rank has nothing to do.
  const Receiver* upstream = nullptr;  // The link before it in the chain.
  bool has_follower = false;

  // `said` has each rank's claim, or nothing. `me` is a receiver that has made one.
  static Role of(int me, std::span<const Receiver> receivers, std::span<const Bytes> said);
};

}  // namespace rollcast
