// The stores that a rank can map, since they lie on its host. Not thread-safe.
//
// What it has handed out stays as it is for as long as it lives.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "update/station.h"

namespace rollcast {

class Neighbours {
 public:
  // One of this rank's stores, or another's.
  using Memory = std::variant<std::shared_ptr<const Store>, MemoryHandle>;

  Neighbours(Station& station, const Catalog& catalog) : station_(station), catalog_(catalog) {}

  bool is_near(const Holder& holder) const {
    return holder.contact.zmq.empty() || holder.contact.host == station_.placement().host;
  }

  // A store that cannot be had here is left to the network, whose error says more if that fails
  // too.
  std::optional<Memory> obtain(const Place& place);

 private:
  Station& station_;
  const Catalog& catalog_;
  Stores own_stores_;
  std::map<std::size_t, std::optional<transport::Borrower>> borrowers_;  // By holder.
};

}  // namespace rollcast
