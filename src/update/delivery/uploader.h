// The first stage: copies this rank's part of each bucket to its devices, on a thread of its own,
// as early as there is a buffer for it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "update/delivery/delivery.h"
#include "update/delivery/schedule.h"

namespace rollcast {

class Uploader {
 public:
  struct Orders {
    const Schedule& schedule;          // It must outlive the uploader.
    int me;                            // Among the receivers.
    std::span<const Receiver> relays;  // The receivers that fetch the same bytes as this rank.
    std::vector<Device*> devices;
    // How many buckets must have been vacated before that one's buffers are free.
    std::function<std::size_t(std::size_t bucket)> comes_after;
    // Called on the uploader's thread, once they are. Null to leave that device out.
    std::function<std::byte*(std::size_t device, std::size_t bucket)> buffer_for;
  };

  Uploader(const DeliverySetup& setup, Orders orders);

  void describe(UpdateReport& report) const { supply_->describe(report); }

  void start();
  void await(std::size_t bucket, const transport::Wait& wait);

  // The buffers of the buckets up to this one are free again.
  void vacate(std::size_t bucket);

  // Returns when no copy is under way, and none will be.
  void stop() noexcept { thread_ = {}; }

 private:
  // One of the supply's memories.
  struct Source {
    std::shared_ptr<const Store> store;
    const std::byte* host = nullptr;  // If it is not a store.
    std::shared_ptr<const void> owner;
  };

  void stage(const DeliverySetup& setup, const Supply::Memory& memory);
  void run(const std::stop_token& stop);
  void start_copies(std::size_t device, std::size_t bucket, std::byte* buffer);

  Orders orders_;
  std::vector<Source> sources_;
  std::unique_ptr<Supply> supply_;
  std::vector<std::unique_ptr<Stream>> streams_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t uploaded_ = 0;
  std::size_t vacated_ = 0;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace rollcast
