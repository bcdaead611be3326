// How one update's buckets get from where they lie to a rank's workers. Not thread-safe.
//
//   host       the workers map host memory                                          (the CPU's way)
//   direct     upload into a worker's slot  |  load
//   broadcast  upload by one rank           |  broadcast to all  |  load
//
// The stages of a row overlap, unless memory is short.
#pragma once

#include <memory>

#include "transport/group/group.h"
#include "update/delivery/garage.h"
#include "update/roster.h"
#include "update/supply.h"
#include "update/worker_links.h"

namespace rollcast {

class Delivery {
 public:
  virtual ~Delivery() = default;

  virtual void describe(UpdateReport& report) const = 0;
  virtual std::size_t buckets() const = 0;
  virtual std::size_t bytes_in(std::size_t bucket) const = 0;

  // Once every rank has its delivery, since they pull from each other.
  virtual void start() = 0;

  // For each bucket in order. It may be awaited twice.
  virtual void await(std::size_t bucket, const transport::Wait& wait) = 0;
  virtual void load(std::size_t bucket, const transport::Wait& wait) = 0;

  // After a failure: stops using the workers' memory, without waiting for any other rank.
  virtual void let_go() noexcept {}
};

// What these refer to must outlive the delivery.
struct DeliverySetup {
  Station& station;
  Garage& garage;
  transport::Round& round;
  WorkerLinks& links;
  std::shared_ptr<const Catalog> catalog;
  const Roster& roster;
  std::uint64_t feed_id;
  const UpdateOptions& options;
  double memory_fraction;
  const std::function<void()>& check;  // For every wait.

  transport::Wait wait() const { return transport::Wait(options.timeout, check); }
};

// The fastest that works here. `tensors` are those that this rank's workers want, in order.
std::unique_ptr<Delivery> choose_delivery(const DeliverySetup& setup,
                                          std::span<const std::size_t> tensors);

// `relays` are the receivers that pass on what they fetch from other hosts, this one among them.
std::unique_ptr<Delivery> deliver_from_host(const DeliverySetup& setup,
                                            std::span<const std::size_t> tensors,
                                            std::span<const Receiver> relays);

}  // namespace rollcast
