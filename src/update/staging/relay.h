// Passes the cuts that have reached a mirror on to the next host that wants the same. Thread-safe.
//
// So the holder's link carries a cut once, and the holder codes it once, however many hosts there
// are. The request's key has the cut's number as its offset.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "update/staging/mirror.h"
#include "update/station.h"

namespace rollcast {

class Relay {
 public:
  // Serves as `feed_id` for as long as it lives.
  Relay(Station& station, std::uint64_t feed_id, const Mirror& mirror, std::size_t cuts);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { station_.relay(0, nullptr); }

  // The mirror has the cut, and will not change it again. `code` made it out of `base`.
  void announce(std::size_t cut, const std::optional<ShardAddress>& base = std::nullopt,
                std::span<const std::byte> code = {});

 private:
  struct Arrival {
    std::optional<ShardAddress> base;  // Only if the code was kept.
    transport::Body code;
  };

  transport::PieceLookup find(std::size_t cut, const Excerpt& excerpt);

  Station& station_;
  const Mirror& mirror_;
  std::mutex mutex_;
  std::vector<std::optional<Arrival>> arrivals_;
};

}  // namespace rollcast
