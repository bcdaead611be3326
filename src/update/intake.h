// Turns one update's Load messages into the tensors that a loader wants. Not thread-safe.
//
// Views point into shared memory wherever they can. If the loader keeps one for longer than that
// memory stays as it is, the bytes are copied and the copy takes over the view's address.
#pragma once

#include <vector>

#include "update/mapped_stores.h"
#include "update/messages.h"

namespace rollcast {

class Intake {
 public:
  Intake(MappedStores& stores, Manifest manifest, std::vector<Want> wants, bool writable);
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake();

  void stage(MemoryHandle handle, bool reused);

  // The tensors that this load completes.
  std::vector<TensorView> take(const protocol::Load& load);

  // Call these when the views that the loader did not keep are gone.
  void end_load();
  void end_update();

  bool is_complete() const { return next_ == wants_.size(); }

 private:
  struct Lent {
    std::weak_ptr<const void> owner;
    std::span<const std::byte> bytes;
  };

  struct Memory {
    MemoryHandle handle;  // With its descriptors only if it is reused, and may be mapped again.
    bool reused;
    std::shared_ptr<PrivateView> view;
    std::vector<Lent> lent;
  };

  std::shared_ptr<PrivateView> map(const MemoryHandle& handle);
  std::span<const std::byte> bytes_of(const protocol::PlacedPart& placed);
  void hand_out(const TensorView& whole, std::vector<TensorView>& tensors);
  void reclaim(Memory& memory);

  MappedStores& stores_;
  Manifest manifest_;
  std::vector<Want> wants_;
  bool writable_;
  std::vector<Memory> memories_;
  std::size_t next_ = 0;               // The first want that is not met.
  std::shared_ptr<Mapping> assembly_;  // A tensor that comes in stretches.
  std::size_t assembled_ = 0;
};

}  // namespace rollcast
