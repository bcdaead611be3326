#include "update/intake.h"

#include "checkpoint/slicing.h"

namespace rollcast {
namespace {

// A slice is cut on the host.
TensorView slice_of(const ManifestEntry& entry, const TensorView& whole, const Slice& slice) {
  if (slice == entry.slice) return whole;
  Bytes downloaded(whole.device ? whole.bytes.size() : 0);
  if (whole.device) whole.device->copy(Direction::to_host, {{{downloaded.data(), whole.bytes}}});
  const auto copy =
      std::make_shared<Bytes>(copy_slice(entry, whole.device ? downloaded : whole.bytes, slice));
  return {entry.name, entry.dtype, slice.extents, *copy, copy};
}

}  // namespace

Intake::Intake(MappedStores& stores, Manifest manifest, const std::vector<Want>& wants,
               bool writable)
    : stores_(stores), manifest_(std::move(manifest)), writable_(writable) {
  check_wants(manifest_, wants);
  for (const auto& [tensor, slice] : wants) due_[tensor].push_back(slice);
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

// An owner of its own, so that we can tell which views are kept.
std::shared_ptr<const void> Intake::lend(std::uint32_t memory, std::span<const std::byte> bytes) {
  auto owner = std::make_shared<std::shared_ptr<PrivateView>>(memories_[memory].view);
  memories_[memory].lent.push_back({owner, bytes});
  return owner;
}

std::vector<TensorView> Intake::take(const protocol::Load& load, DeviceSlots* slots) {
  Device* device = slots ? &slots->device() : nullptr;
  const bool gives_copies = slots != nullptr && slots->should_give_copies();
  std::vector<TensorView> tensors;
  for (const protocol::PlacedPart& placed : load.parts) {
    const auto [tensor, begin, size] = placed.part;
    const auto due = due_.find(tensor);
    if (due == due_.end() || (assembly_ ? !assembly_->goes_on_with(placed.part) : begin > 0) ||
        size > manifest_.entries()[tensor].bytes() - begin) {
      fail(Code::corrupt, "a bucket does not go on where the last one ended");
    }
    const ManifestEntry& entry = manifest_.entries()[tensor];
    const auto bytes = slots ? slots->bytes_of(placed) : bytes_of(placed);
    TensorView whole{entry.name, entry.dtype, entry.slice.extents, bytes, nullptr, device};
    if (size < entry.bytes() || gives_copies) {
      if (!assembly_) assembly_.emplace(tensor, entry.bytes(), device);
      if (!assembly_->append(bytes)) continue;
      assembly_->put_into(whole);
      assembly_.reset();
    } else if (size > 0) {
      whole.owner = slots ? slots->lend(placed.memory) : lend(placed.memory, bytes);
    }
    for (const Slice& slice : due->second) tensors.push_back(slice_of(entry, whole, slice));
    due_.erase(due);
  }
  return tensors;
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
