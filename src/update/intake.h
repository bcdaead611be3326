// Turns one update's Load messages into the tensors that a loader wants. Not thread-safe.
//
// Views point into shared memory wherever they can. If the loader keeps one for longer than that
// memory stays as it is, the bytes are copied and the copy takes over the view's address. On an
// accelerator they point into DeviceSlots instead.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "update/assembly.h"
#include "update/device_slots.h"
#include "update/mapped_stores.h"
#include "update/messages.h"

namespace rollcast {

class Intake {
 public:
  Intake(MappedStores& stores, const Manifest& offered, const std::vector<Want>& wants,
         bool writable);
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake();

  void stage(MemoryHandle handle, bool reused);

  // The tensors that this load completes. `slots` is null if the worker has none.
  std::vector<TensorView> take(const protocol::Load& load, DeviceSlots* slots);

  // Call these when the views that the loader did not keep are gone.
  void end_load();
  void end_update();

  bool is_complete() const { return due_.empty(); }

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
  std::shared_ptr<const void> lend(std::uint32_t memory, std::span<const std::byte> bytes);
  void reclaim(Memory& memory);

  MappedStores& stores_;
  Manifest wanted_;
  std::set<std::size_t> due_;
  bool writable_;
  std::vector<Memory> memories_;
  std::optional<Assembly> assembly_;
};

}  // namespace rollcast
