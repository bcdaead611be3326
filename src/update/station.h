// What a rank keeps between updates to serve and to fetch weights: listeners, connections and
// slots. Each is made when it is first needed, so a rank alone opens no port.
//
// For one operation at a time. Its listeners answer on their own threads throughout.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "checkpoint/shelf.h"
#include "transport/lender.h"
#include "update/feed.h"
#include "update/placement.h"

namespace rollcast {

class Station {
 public:
  Station(Placement placement, const Shelf& shelf)
      : placement_(std::move(placement)), shelf_(shelf) {}

  const Placement& placement() const { return placement_; }
  const Shelf& shelf() const { return shelf_; }

  const transport::Contact& contact();

  transport::Puller& zmq_puller();
  transport::Puller* ucx_puller(const transport::Contact& source);  // Null without UCX.

  std::shared_ptr<SharedMemory> slot(std::size_t index);
  void free_slots();  // At any time. An update that is under way keeps its own until it ends.

  // Serves the feed's pieces as `id`, until it is called with null.
  void relay(std::uint64_t id, Feed* feed);
  void announce_arrival() const;

 private:
  std::unique_ptr<transport::Port> open_ucx_port(
      const std::optional<transport::UcxOptions>& options);
  transport::PieceLookup find(const transport::PieceKey& key);

  Placement placement_;
  const Shelf& shelf_;
  transport::Contact contact_;
  std::unique_ptr<transport::Puller> zmq_puller_;
  std::map<std::string, std::unique_ptr<transport::Puller>> ucx_pullers_;  // By device.

  std::mutex mutex_;
  std::array<std::shared_ptr<SharedMemory>, kSlots> slots_;
  std::uint64_t feed_id_ = 0;
  Feed* feed_ = nullptr;

  std::unique_ptr<transport::Lender> lender_;
  std::unique_ptr<transport::PieceServer> zmq_server_;
  std::unique_ptr<transport::PieceServer> ucx_server_;
};

}  // namespace rollcast
