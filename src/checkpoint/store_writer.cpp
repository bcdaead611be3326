#include "checkpoint/store_writer.h"

#include <algorithm>

#include "base/copy.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "base/text.h"

namespace rollcast {
namespace {

constexpr std::size_t kStretchBytes = 4 * limits::kMiB;
constexpr std::size_t kBytesPerReport = 128 * limits::kMiB;

}  // namespace

// `write(stretches)` supplies the bytes.
template <typename Tensors, typename Write>
void StoreWriter::append(const Tensors& tensors, Write write) {
  const Manifest added = Manifest::of(tensors);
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
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    ManifestEntry& entry = entries_.emplace_back(added.entries()[i]);
    if (!names_.insert(entry.name).second) {
      fail(Code::invalid_argument, "tensor {} is given twice", quote(entry.name));
    }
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
  append(tensors, [&](const std::vector<Stretch>& stretches) {
    std::vector<Copy> copies;
    copies.reserve(stretches.size());
    for (const auto& [tensor, from, to, bytes] : stretches) {
      copies.push_back({&memory_->bytes()[to], tensors[tensor].bytes.subspan(from, bytes)});
    }
    copy_in_parallel(copies);
  });
}

void StoreWriter::add(const Checkpoint& checkpoint, std::span<const StoredTensor> tensors) {
  append(tensors, [&](const std::vector<Stretch>& stretches) {
    parallel_for(stretches.size(), [&](std::size_t i) {
      const auto& [tensor, from, to, bytes] = stretches[i];
      checkpoint.read(tensors[tensor], from, memory_->bytes().subspan(to, bytes));
    });
  });
}

std::shared_ptr<const HostStore> StoreWriter::finish() && {
  return std::make_shared<const HostStore>(std::move(memory_), Manifest(std::move(entries_)));
}

}  // namespace rollcast
