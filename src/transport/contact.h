// How to reach a rank that holds stores. Whoever has this can read them, so it is a secret.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/wire.h"

namespace rollcast::transport {

class Secret {
 public:
  static Secret fresh();
  static Secret get(WireReader& in) { return {in.get<std::uint64_t>(), in.get<std::uint64_t>()}; }

  Secret() = default;

  void put(WireWriter& out) const {
    out.put(low_);
    out.put(high_);
  }

  // With no early exit to time.
  bool operator==(const Secret& other) const {
    return ((low_ ^ other.low_) | (high_ ^ other.high_)) == 0;
  }

 private:
  Secret(std::uint64_t low, std::uint64_t high) : low_(low), high_(high) {}

  std::uint64_t low_ = 0;
  std::uint64_t high_ = 0;
};

struct Contact {
  std::string host;    // Ranks with the same one can pass each other memory.
  std::string lender;  // A Unix socket, for those.
  std::string zmq;     // For the others.
  std::string ucx;     // Empty without UCX.
  Secret secret;

  // Saved metas hold this encoding: keep reading it.
  void put(WireWriter& out) const;
  static Contact get(WireReader& in);
};

}  // namespace rollcast::transport
