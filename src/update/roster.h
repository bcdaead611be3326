// Who takes part in an update: what the ranks tell each other before any worker is called.
#pragma once

#include <span>
#include <vector>

#include "rollcast/worker.h"
#include "update/routes.h"

namespace rollcast {

struct Introduction {
  transport::Contact contact;
  std::uint64_t feed;
  std::uint64_t catalog;  // Its fingerprint.
  std::uint64_t bucket_limit;
  bool receives;
  ZmqHandles handles;

  Bytes serialize() const;
  static Introduction parse(std::span<const std::byte> wire);
};

struct Roster {
  ZmqHandles handles;
  std::vector<Receiver> receivers;
  std::size_t bucket_limit = SIZE_MAX;

  // Takes each rank's introduction, in order. Throws if receivers have different catalogs.
  static Roster of(std::span<const Bytes> introductions);
};

// The one that was given, or PS_MEM_FRACTION, or the default.
double memory_fraction_or_default(std::optional<double> given);

// From PS_MAX_BUCKET_SIZE_GB, and that fraction of this rank's share of the host's free memory.
std::size_t bucket_limit(double fraction, int local_ranks);

}  // namespace rollcast
