// Whom a rank asks for a tensor that its host lacks. Pure: every rank derives the same routes.
//
// The receiving hosts form a ring. Each pulls from the one before it, or from a holder if that one
// has the tensor to begin with, so every link carries a piece once, however many hosts there are.
// On each host one rank pulls for all.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "update/catalog.h"

namespace rollcast {

struct Receiver {
  int rank;
  transport::Contact contact;
  std::uint64_t feed;  // What it serves pieces of this update as.
};

class Routes {
 public:
  // The arguments must outlive this. `receivers` are in order of rank, and `me` is one of them.
  Routes(const Catalog& catalog, std::span<const Receiver> receivers, int me);

  // Null if this rank goes straight to a holder.
  const Receiver* relay_for(std::size_t tensor) const;

  // The holder to ask in the given attempt, counted from 0. Null when all have been tried.
  const Place* place_for(std::size_t tensor, std::size_t attempt) const;

 private:
  const Catalog& catalog_;
  const Receiver* leader_ = nullptr;    // Of this host, unless it is this rank.
  const Receiver* upstream_ = nullptr;  // The leader of the host before.
  std::size_t host_ = 0;
  std::vector<std::optional<std::size_t>> hosts_of_holders_;
};

}  // namespace rollcast
