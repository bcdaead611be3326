#include "update/supply.h"

#include <algorithm>

namespace rollcast {

Supply::Supply(const Setup& setup, std::span<const std::size_t> tensors, Plan plan, Stage stage)
    : setup_(setup), neighbours_(setup.station, setup.catalog) {
  const Manifest& manifest = setup.catalog.manifest();
  std::vector<std::optional<Location>> locations(manifest.entries().size());
  for (const std::size_t tensor : tensors) locations[tensor] = locate(tensor, stage);
  const auto is_remote = [&](std::size_t tensor) { return !locations[tensor]; };

  std::vector<Feed::Piece> pieces;
  std::size_t turn = 0;
  for (const Bucket& bucket : plan(is_remote)) {
    protocol::Load& load = loads_.emplace_back();
    std::size_t filled = 0;
    for (const Part& part : bucket) {
      if (const auto& location = locations[part.tensor]) {
        load.parts.push_back({part, location->memory, location->offset + part.begin});
        continue;
      }
      // The slots are staged next, in order.
      load.parts.push_back({part, memories_ + static_cast<std::uint32_t>(turn % kSlots), filled});
      for (std::size_t at = 0; at < part.bytes; at += limits::kPieceBytes) {
        pieces.push_back({part.tensor, part.begin + at,
                          std::min(limits::kPieceBytes, part.bytes - at), turn, filled + at});
      }
      filled = Manifest::aligned(filled + part.bytes);
      network_bytes_ += part.bytes;
    }
    turns_.push_back(filled > 0 ? std::optional(turn++) : std::nullopt);
  }
  if (!pieces.empty()) set_up_feed(std::move(pieces), stage);
}

Supply::~Supply() { setup_.station.relay(0, nullptr); }

std::optional<Supply::Location> Supply::locate(std::size_t tensor, Stage stage) {
  if (setup_.catalog.manifest().entries()[tensor].bytes() == 0) return Location{0, 0};
  for (const Place& place : setup_.catalog.places_of(tensor)) {
    auto [known, is_new] = staged_.try_emplace(place.store);
    std::optional<std::uint32_t>& memory = known->second;
    if (auto obtained = is_new ? neighbours_.obtain(place) : std::nullopt) {
      std::visit([&](auto& one) { stage(std::move(one)); }, *obtained);
      memory = memories_++;
    }
    if (memory) return Location{*memory, place.entry->offset};
  }
  if (const Place& place = setup_.catalog.places_of(tensor)[0]; place.digests.empty()) {
    fail(Code::unavailable, "cannot map what rank {} has staged for this host",
         setup_.catalog.holders()[place.holder].rank);
  }
  return std::nullopt;
}

void Supply::set_up_feed(std::vector<Feed::Piece> pieces, Stage stage) {
  Station& station = setup_.station;
  std::array<std::size_t, kSlots> sizes{};
  for (const Feed::Piece& piece : pieces) {
    sizes[piece.turn % kSlots] = std::max(sizes[piece.turn % kSlots], piece.offset + piece.bytes);
  }
  std::array<std::span<std::byte>, kSlots> slots;
  for (std::size_t i = 0; i < kSlots && sizes[i] > 0; ++i) {
    SharedMemory& slot = *slots_.emplace_back(station.slot(i));
    slot.reserve(sizes[i]);
    slots[i] = slot.bytes();
    stage(Slot{slots_.back(), sizes[i]});
  }

  const Catalog& catalog = setup_.catalog;
  const Line line =
      station.line_to(catalog, catalog.places_of(pieces[0].tensor)[0], setup_.receivers);
  transport_ = line.transport();
  routes_ = std::make_unique<Routes>(catalog, setup_.receivers, station.placement().group.rank);
  feed_ = std::make_unique<Feed>(
      Feed::Setup{catalog, *routes_, line, slots, [&station] { station.announce_arrival(); }},
      std::move(pieces));
  station.relay(setup_.feed_id, [this](const auto& key, auto) { return feed_->find(key); });
}

void Supply::describe(UpdateReport& report) const {
  report.network_bytes += network_bytes_;
  if (feed_) report.transport = transport_;
}

void Supply::start() {
  if (feed_) feed_->start();
}

void Supply::await(std::size_t load, const transport::Wait& wait) {
  if (const auto turn = turns_[load]) feed_->await(*turn, wait);
}

void Supply::release(std::size_t load) {
  if (const auto turn = turns_[load]) feed_->release(*turn);
}

}  // namespace rollcast
