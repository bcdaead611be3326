// Brings one update's tensors within reach of a rank, in host memory. Not thread-safe.
//
// What lies on this host is mapped where it is. The rest streams through a Feed.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "rollcast/parameter_server.h"
#include "update/messages.h"
#include "update/neighbours.h"

namespace rollcast {

class Supply {
 public:
  // A feed's, whose content changes from one bucket to another.
  struct Slot {
    std::shared_ptr<SharedMemory> memory;
    std::size_t bytes;
  };

  // One of this rank's stores, another's on this host, or a slot.
  using Memory = std::variant<std::shared_ptr<const Store>, MemoryHandle, Slot>;

  // Is given each memory that the loads will name. They are numbered from 0 as they come.
  using Stage = FunctionRef<void(const Memory&)>;

  // Makes the buckets, once it is known which tensors must cross the network.
  using Plan = FunctionRef<std::vector<Bucket>(FunctionRef<bool(std::size_t)> is_remote)>;

  // What these refer to must outlive the supply.
  struct Setup {
    Station& station;
    const Catalog& catalog;
    std::span<const Receiver> receivers;
    std::uint64_t feed_id;
  };

  // `tensors` are indices into the catalog's manifest, in order.
  Supply(const Setup& setup, std::span<const std::size_t> tensors, Plan plan, Stage stage);
  Supply(const Supply&) = delete;
  Supply& operator=(const Supply&) = delete;
  ~Supply();

  const std::vector<protocol::Load>& loads() const { return loads_; }
  void describe(UpdateReport& report) const;

  // Once every rank has its supply, since they pull from each other.
  void start();

  // Returns when the load's bytes are in place. They stay until it is released.
  void await(std::size_t load, const transport::Wait& wait);
  void release(std::size_t load);

 private:
  struct Location {
    std::uint32_t memory;
    std::size_t offset;
  };

  std::optional<Location> locate(std::size_t tensor, Stage stage);
  void set_up_feed(std::vector<Feed::Piece> pieces, Stage stage);

  Setup setup_;
  Neighbours neighbours_;
  std::map<const StoreRecord*, std::optional<std::uint32_t>> staged_;
  std::uint32_t memories_ = 0;
  std::vector<protocol::Load> loads_;
  std::vector<std::optional<std::size_t>> turns_;  // For each load.
  std::size_t network_bytes_ = 0;
  std::string_view transport_;
  std::vector<std::shared_ptr<SharedMemory>> slots_;
  std::unique_ptr<Routes> routes_;
  std::unique_ptr<Feed> feed_;
};

}  // namespace rollcast
