#include "update/intake.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/copy.h"
#include "checkpoint/slicing.h"

namespace rollcast {

Intake::Intake(MappedStores& stores, Manifest manifest, std::vector<Want> wants, bool writable)
    : stores_(stores),
      manifest_(std::move(manifest)),
      wants_(std::move(wants)),
      writable_(writable) {
  check_wants(manifest_, wants_);
  std::ranges::stable_sort(wants_, {}, &Want::tensor);
}

// A view that was not reclaimed may hold a loader's writes, so it must not serve again.
Intake::~Intake() {
  for (const Memory& memory : memories_) {
    if (!memory.lent.empty()) stores_.forget(*memory.view);
  }
}

std::shared_ptr<PrivateView> Intake::map(const MemoryHandle& handle) {
  auto view = stores_.map(handle);
  if (writable_) view->allow_writes();
  return view;
}

void Intake::stage(MemoryHandle handle, bool reused) {
  auto view = map(handle);
  if (!reused) handle = {handle.id, handle.bytes};
  memories_.push_back({std::move(handle), reused, std::move(view), {}});
}

std::span<const std::byte> Intake::bytes_of(const protocol::PlacedPart& placed) {
  if (placed.part.bytes == 0) return {};
  Memory* memory = placed.memory < memories_.size() ? &memories_[placed.memory] : nullptr;
  if (memory == nullptr || placed.offset > memory->handle.bytes ||
      placed.part.bytes > memory->handle.bytes - placed.offset) {
    fail(Code::corrupt, "a tensor lies outside the memory that was staged");
  }
  if (memory->view->is_detached()) memory->view = map(memory->handle);
  return memory->view->bytes().subspan(placed.offset, placed.part.bytes);
}

std::vector<TensorView> Intake::take(const protocol::Load& load) {
  std::vector<TensorView> tensors;
  for (const protocol::PlacedPart& placed : load.parts) {
    const auto [tensor, begin, size] = placed.part;
    if (is_complete() || tensor != wants_[next_].tensor || begin != assembled_ ||
        size > manifest_.entries()[tensor].bytes() - begin) {
      fail(Code::corrupt, "a bucket does not go on where the last one ended");
    }
    const ManifestEntry& entry = manifest_.entries()[tensor];
    TensorView whole{entry.name, entry.dtype, entry.slice.extents, bytes_of(placed), nullptr};
    if (size < entry.bytes()) {
      if (begin == 0) {
        assembly_ = std::make_shared<Mapping>(entry.bytes(), PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS, -1);
        ::madvise(assembly_->bytes().data(), entry.bytes(), MADV_HUGEPAGE);  // Only a hint.
      }
      copy_in_parallel({{{assembly_->bytes().data() + begin, whole.bytes}}});
      assembled_ += size;
      if (assembled_ < entry.bytes()) continue;
      whole.bytes = assembly_->bytes();
      whole.owner = std::exchange(assembly_, nullptr);
      assembled_ = 0;
    } else if (size > 0) {
      // An owner of its own, so that we can tell which views are kept.
      Memory& memory = memories_[placed.memory];
      whole.owner = std::make_shared<std::shared_ptr<PrivateView>>(memory.view);
      memory.lent.push_back({whole.owner, whole.bytes});
    }
    hand_out(whole, tensors);
  }
  return tensors;
}

void Intake::hand_out(const TensorView& whole, std::vector<TensorView>& tensors) {
  const std::size_t tensor = wants_[next_].tensor;
  const ManifestEntry& entry = manifest_.entries()[tensor];
  for (; !is_complete() && wants_[next_].tensor == tensor; ++next_) {
    const Slice& slice = wants_[next_].slice;
    if (slice == entry.slice) {
      tensors.push_back(whole);
    } else {
      const auto copy = std::make_shared<Bytes>(copy_slice(entry, whole.bytes, slice));
      tensors.push_back({entry.name, entry.dtype, slice.extents, *copy, copy});
    }
  }
}

void Intake::reclaim(Memory& memory) {
  if (memory.lent.empty()) return;
  std::vector<std::span<const std::byte>> kept;
  for (const Lent& lent : memory.lent) {
    if (!lent.owner.expired()) kept.push_back(lent.bytes);
  }
  if (kept.empty()) {
    memory.view->drop_written_pages();
  } else {
    stores_.forget(*memory.view);
    memory.view->detach(kept);
  }
  memory.lent.clear();
}

void Intake::end_load() {
  for (Memory& memory : memories_) {
    if (memory.reused) reclaim(memory);
  }
}

void Intake::end_update() {
  for (Memory& memory : memories_) reclaim(memory);
}

}  // namespace rollcast
