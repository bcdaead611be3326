// What a rank keeps between updates to serve and to fetch weights: listeners, connections, slots
// and mirrors. Each is made when it is first needed, so a rank alone opens no port.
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
#include "update/staging/mirror.h"

namespace rollcast {

// One for whole tensors that are staged first, and one for the slices that workers then want.
inline constexpr std::size_t kMirrors = 2;

class Station {
 public:
  Station(Placement placement, const Shelf& shelf)
      : placement_(std::move(placement)), shelf_(shelf) {}

  const Placement& placement() const { return placement_; }
  const Shelf& shelf() const { return shelf_; }

  const transport::Contact& contact();

  // Over UCX, if everyone who may be asked has it. `first` is asked first.
  Line line_to(const Catalog& catalog, const Place& first, std::span<const Receiver> receivers);

  std::shared_ptr<SharedMemory> slot(std::size_t index);
  std::shared_ptr<Mirror> mirror(std::size_t index);
  void free_memory();  // At any time. An update that is under way keeps its own until it ends.

  // Lets that mirror's store be found, for as long as someone else keeps it.
  void offer_staged(std::size_t index, const std::shared_ptr<const Store>& store);
  std::shared_ptr<const Store> find_store(std::uint64_t id);  // Null for an unknown one.

  // Serves these pieces as `id`, until it is called with null.
  void relay(std::uint64_t id, transport::PieceServer::Find find);
  void announce_arrival() const;

 private:
  std::unique_ptr<transport::Port> open_ucx_port(
      const std::optional<transport::UcxOptions>& options);
  transport::Puller* ucx_puller(const transport::Contact& source);  // Null without UCX.
  transport::PieceLookup find(const transport::PieceKey& key, std::span<const std::byte> details);

  Placement placement_;
  const Shelf& shelf_;
  transport::Contact contact_;
  std::unique_ptr<transport::Puller> zmq_puller_;
  std::map<std::string, std::unique_ptr<transport::Puller>> ucx_pullers_;  // By device.

  std::mutex mutex_;
  std::array<std::shared_ptr<SharedMemory>, kSlots> slots_;
  std::array<std::shared_ptr<Mirror>, kMirrors> mirrors_;
  std::array<std::weak_ptr<const Store>, kMirrors> staged_;
  std::uint64_t feed_id_ = 0;
  transport::PieceServer::Find relay_;

  std::unique_ptr<transport::Lender> lender_;
  std::unique_ptr<transport::PieceServer> zmq_server_;
  std::unique_ptr<transport::PieceServer> ucx_server_;
};

}  // namespace rollcast
