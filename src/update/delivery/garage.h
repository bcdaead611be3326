// What a rank keeps on its accelerators between updates. Thread-safe.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <set>

#include "device/collective.h"
#include "rollcast/device.h"
#include "update/mapped_stores.h"

namespace rollcast {

// A communicator among some of the job's ranks.
struct Circle {
  std::vector<int> ranks;
  std::uint64_t token = 0;  // The same on all that joined together. 0 if there is no communicator.
  std::shared_ptr<Communicator> communicator;
};

class Garage {
 public:
  explicit Garage(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  Garage(const Garage&) = delete;
  Garage& operator=(const Garage&) = delete;
  ~Garage() { clear(); }

  Device& device() const { return *device_; }

  // That one or another, which is then kept open. Throws if this process does not see it.
  std::shared_ptr<Device> device_with(const std::string& key);

  // For the stores of other ranks, and for the thread that runs the update.
  MappedStores& mapped_stores() { return mapped_stores_; }

  // An update takes its circle out, and puts it back unless it has broken.
  Circle take(const std::vector<int>& ranks);
  void put_back(Circle circle);

  // Joining can take long to fail, so it is not tried again until `clear`.
  void give_up_on(const std::vector<int>& ranks);
  bool has_given_up_on(const std::vector<int>& ranks) const;

  void clear();

 private:
  std::shared_ptr<Device> device_;
  MappedStores mapped_stores_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Device>> others_;
  std::list<Circle> circles_;  // The last used is first.
  std::set<std::vector<int>> hopeless_;
};

// For memory that a device will copy from. Where it cannot be pinned, the copies are only slower.
void pin_if_possible(SharedMemory& memory, Device& device);

// Destroys what holds a communicator on another thread, which is left behind if the library hangs.
void discard(std::shared_ptr<void> doomed) noexcept;

}  // namespace rollcast
