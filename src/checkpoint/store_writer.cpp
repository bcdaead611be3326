#include "checkpoint/store_writer.h"

#include <algorithm>
#include <map>

#include "base/copy.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "base/text.h"
#include "checkpoint/slicing.h"

namespace rollcast {
namespace {

constexpr std::size_t kStretchBytes = 4 * limits::kMiB;
constexpr std::size_t kBytesPerReport = 128 * limits::kMiB;

}  // namespace

StoreWriter::StoreWriter(std::shared_ptr<SharedMemory> memory, std::shared_ptr<Device> keeper,
                         ProgressCallback on_progress)
    : memory_(std::move(memory)), on_progress_(std::move(on_progress)) {
  if (keeper) kept_ = std::make_unique<DeviceWriter>(std::move(keeper));
}

void StoreWriter::claim(const ManifestEntry& entry) {
  bool& has_come_whole = names_[entry.name];
  if (entry.is_whole() && std::exchange(has_come_whole, true)) {
    fail(Code::invalid_argument, "tensor {} is given twice", quote(entry.name));
  }
}

// `write(stretches)` supplies the bytes.
template <typename Write>
void StoreWriter::append(const Manifest& added, Write write) {
  const std::size_t base = Manifest::aligned(end_);
  const std::size_t total = base + added.store_bytes();
  memory_->check_room(total);
  std::vector<Stretch> stretches;
  const auto flush = [&](std::size_t end) {
    memory_->reserve(end);
    write(stretches);
    stretches.clear();
    end_ = end;
    if (on_progress_) on_progress_({Phase::read, end, total});
  };
  for (std::size_t i = 0; i < added.entries().size(); ++i) {
    ManifestEntry& entry = entries_.emplace_back(added.entries()[i]);
    claim(entry);
    entry.offset += base;
    for (std::size_t at = 0, bytes = entry.bytes(); at < bytes; at += kStretchBytes) {
      stretches.push_back({i, at, entry.offset + at, std::min(kStretchBytes, bytes - at)});
      const std::size_t end = stretches.back().to + stretches.back().bytes;
      if (end - end_ >= kBytesPerReport) flush(end);
    }
  }
  flush(total);
}

void StoreWriter::add(std::span<const TensorView> tensors) {
  for (const TensorView& tensor : tensors) {
    const auto name = [&] { return "tensor " + quote(tensor.name); };
    const std::size_t bytes = within(name, [&] { return byte_size(tensor.dtype, tensor.shape); });
    if (bytes != tensor.bytes.size()) {
      fail(Code::invalid_argument, "{}: {} of shape {} takes {} bytes, but {} were given", name(),
           name_of(tensor.dtype), to_string(tensor.shape), bytes, tensor.bytes.size());
    }
  }
  if (!kept_) return add_to_host(tensors);
  std::vector<TensorView> rest;
  for (const TensorView& tensor : tensors) {
    kept_->try_add(tensor) ? claim(entry_for(tensor)) : rest.push_back(tensor);
  }
  add_to_host(rest);
  kept_->wait();
}

void StoreWriter::add_to_host(std::span<const TensorView> tensors) {
  std::vector<ManifestEntry> entries;
  std::ranges::transform(tensors, std::back_inserter(entries), entry_for);
  append(Manifest::lay_out(std::move(entries)), [&](const std::vector<Stretch>& stretches) {
    std::vector<Copy> copies;
    std::map<Device*, std::vector<Transfer>> downloads;
    for (const auto& [tensor, from, to, bytes] : stretches) {
      const auto source = tensors[tensor].bytes.subspan(from, bytes);
      if (Device* device = tensors[tensor].device) {
        downloads[device].push_back({&memory_->bytes()[to], source});
      } else {
        copies.push_back({&memory_->bytes()[to], source});
      }
    }
    copy_in_parallel(copies);
    for (const auto& [device, transfers] : downloads) device->copy(Direction::to_host, transfers);
  });
}

void StoreWriter::add(const Checkpoint& checkpoint, std::span<const StoredTensor> tensors) {
  append(Manifest::of(tensors), [&](const std::vector<Stretch>& stretches) {
    parallel_for(stretches.size(), [&](std::size_t i) {
      const auto& [tensor, from, to, bytes] = stretches[i];
      checkpoint.read(tensors[tensor], from, memory_->bytes().subspan(to, bytes));
    });
  });
}

Stores StoreWriter::finish() && {
  Stores stores = kept_ ? std::move(*kept_).finish() : Stores();
  stores.push_back(
      std::make_shared<const Store>(std::move(memory_), Manifest(std::move(entries_))));
  return stores;
}

}  // namespace rollcast
