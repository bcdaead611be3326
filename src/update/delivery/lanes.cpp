#include "update/delivery/lanes.h"

#include <algorithm>

namespace rollcast {

Lanes::Lanes(WorkerLinks& links, std::vector<std::shared_ptr<Device>> devices) : links_(&links) {
  for (auto& device : devices) lanes_.push_back({std::move(device), {}});
}

std::optional<Error> Lanes::open(std::size_t slots, std::size_t bytes,
                                 const transport::Wait& wait) {
  close();
  slot_bytes_ = bytes;
  for (std::size_t worker = 0; worker < size(); ++worker) {
    Lane& lane = lanes_[worker];
    MemorySharing* sharing = lane.device->sharing();
    protocol::Allocate request{slots, bytes, 0};
    auto failure = failure_of([&] {
      if (slots == 0) return;
      if (sharing == nullptr) fail(Code::unsupported, "{} cannot share memory", lane.device->key());
      request.importer = sharing->importer_id();
    });
    if (failure) return failure;
    const auto answer = links_->allocate(worker, request, wait);
    if (const auto* reason = std::get_if<Error>(&answer)) return *reason;
    for (const MemoryTicket& ticket : std::get<0>(answer)) {
      failure = failure_of([&] { lane.slots.push_back(sharing->open(ticket, bytes)); });
      if (failure) return failure;
    }
  }
  return std::nullopt;
}

void Lanes::close() noexcept {
  for (Lane& lane : lanes_) lane.slots.clear();
}

std::byte* Lanes::slot_for(std::size_t worker, std::size_t bucket, const Cargo& cargo) const {
  const auto is_wanted = [&](const Seat& seat) { return links_->wants(worker, seat.part.tensor); };
  if (std::ranges::none_of(cargo.seats, is_wanted)) return nullptr;
  return lanes_[worker].slots[bucket % slots()].get();
}

void Lanes::load(std::size_t bucket, const Cargo& cargo, const transport::Wait& wait) {
  const auto slot = static_cast<std::uint32_t>(bucket % slots());
  protocol::Load load;
  for (const Seat& seat : cargo.seats) load.parts.push_back({seat.part, slot, seat.offset});
  for (const auto& [worker, ticket] : links_->load(load, wait)) {
    lanes_[worker].slots[slot] = device(worker).sharing()->open(ticket, slot_bytes_);
  }
}

std::size_t weight_of(const Cargo& cargo) {
  std::size_t bytes = 0;
  for (const Seat& seat : cargo.seats) bytes += seat.part.bytes;
  return bytes;
}

}  // namespace rollcast
