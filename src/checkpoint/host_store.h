// Tensors in host memory that other processes can map. Immutable once made, and thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/function_ref.h"
#include "base/shared_memory.h"
#include "checkpoint/digest.h"
#include "rollcast/manifest.h"

namespace rollcast {

class HostStore {
 public:
  HostStore(std::shared_ptr<const SharedMemory> memory, Manifest manifest);

  // Names this content, though the memory may hold another later. It fits a JSON number.
  std::uint64_t id() const { return id_; }

  const Manifest& manifest() const { return manifest_; }
  std::span<const std::byte> bytes() const { return memory_->bytes().first(size()); }
  MemoryHandle share() const { return memory_->share(size()); }

  // One for each piece of each tensor, in order. They are worked out on first use, since an update
  // within one process's reach needs none. `check_cancelled` is called meanwhile.
  const std::vector<Digest>& digests(FunctionRef<void()> check_cancelled) const;

 private:
  std::size_t size() const { return manifest_.store_bytes(); }

  std::shared_ptr<const SharedMemory> memory_;
  Manifest manifest_;
  std::uint64_t id_;
  mutable std::mutex digesting_;
  mutable std::vector<Digest> digests_;
};

using Stores = std::vector<std::shared_ptr<const HostStore>>;

}  // namespace rollcast
