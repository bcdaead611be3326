// The memory that a worker has mapped.
//
// Mapping shared memory afresh costs about as much as copying it, so a mapping is kept between
// updates. It also keeps the memory alive, so a thread drops it as soon as its owner frees the
// memory or dies.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "update/private_view.h"

namespace rollcast {

// For one thread at a time.
class MappedStores {
 public:
  std::shared_ptr<PrivateView> map(const MemoryHandle& handle);

  // Makes the next `map` of that memory a fresh one.
  void forget(const PrivateView& view);

 private:
  struct Entry {
    std::uint64_t id;
    std::shared_ptr<PrivateView> view;  // Null once it is forgotten.
    Descriptor lease;
    Descriptor owner;
  };

  void keep(const std::stop_token& stop);

  std::mutex mutex_;
  std::list<Entry> entries_;  // Only the keeper removes any.
  Doorbell doorbell_;
  std::jthread keeper_;
};

}  // namespace rollcast
