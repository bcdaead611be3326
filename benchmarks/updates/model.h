// Qwen3-0.6B's tensors in bf16, at any width and depth, and a worker process that holds them.
#pragma once

#include "base/descriptor.h"
#include "cases.h"
#include "rollcast/parameter_server.h"

namespace rollcast::bench {

// The tensors lie one after another in a single allocation.
class Model {
 public:
  explicit Model(const Settings& settings);

  // Resident from the start, as an engine's weights are.
  void allocate(const std::string& device = "cpu");

  std::span<const TensorView> tensors() const { return tensors_; }
  std::size_t size() const { return size_; }
  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }

 private:
  void add(const std::string& name, const Shape& shape);

  std::vector<TensorView> tensors_;
  std::size_t size_ = 0;
  std::shared_ptr<Device> device_;
  Buffer memory_;
};

// The bytes of a model from `offset` on: each word has its own position.
void write_pattern(std::span<std::byte> bytes, std::size_t offset);

// memcpy, with one stretch for each thread: long enough for its non-temporal stores.
void plain_copy(std::span<const std::byte> from, std::span<std::byte> to);

// Make it before any thread.
class WorkerProcess {
 public:
  explicit WorkerProcess(const Settings& settings);

  UpdateRequest request(std::size_t handle = 0) const;

  // Throws unless it has the pattern. Returns its peak memory beyond the model, in bytes.
  std::size_t finish();

 private:
  Descriptor post_;
  pid_t pid_;
};

std::size_t peak_resident_bytes();

}  // namespace rollcast::bench
