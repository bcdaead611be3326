// Fills a store with tensors as they come. Not thread-safe.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "checkpoint/host_store.h"
#include "rollcast/checkpoint.h"
#include "rollcast/progress.h"

namespace rollcast {

class StoreWriter {
 public:
  StoreWriter(std::shared_ptr<SharedMemory> memory, ProgressCallback on_progress)
      : memory_(std::move(memory)), on_progress_(std::move(on_progress)) {}

  void add(std::span<const TensorView> tensors);
  void add(const Checkpoint& checkpoint, std::span<const StoredTensor> tensors);

  bool has(const std::string& name) const { return names_.contains(name); }

  std::shared_ptr<const HostStore> finish() &&;

 private:
  struct Stretch {
    std::size_t tensor;  // Among those being added.
    std::size_t from;    // Within that tensor.
    std::size_t to;      // Within the store.
    std::size_t bytes;
  };

  template <typename Tensors, typename Write>
  void append(const Tensors& tensors, Write write);

  std::shared_ptr<SharedMemory> memory_;
  ProgressCallback on_progress_;
  std::vector<ManifestEntry> entries_;
  std::unordered_set<std::string> names_;
  std::size_t end_ = 0;
};

}  // namespace rollcast
