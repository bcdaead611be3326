#include "update/supply.h"

#include <algorithm>

namespace rollcast {

Supply::Supply(const Setup& setup, std::span<const std::size_t> tensors, Plan plan, Stage stage)
    : setup_(setup) {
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
    if (const auto obtained = is_new ? obtain(place) : std::nullopt) {
      stage(*obtained);
      memory = memories_++;
    }
    if (memory) return Location{*memory, place.entry->offset};
  }
  return std::nullopt;
}

// A store that cannot be had here is left to the network, whose error says more if that fails too.
std::optional<Supply::Memory> Supply::obtain(const Place& place) {
  if (auto store = setup_.station.shelf().find(place.store->id)) {
    own_stores_.push_back(store);
    return store;
  }
  const transport::Contact& contact = setup_.catalog.holders()[place.holder].contact;
  if (contact.zmq.empty()) fail(Code::not_found, "the checkpoint has been unregistered");
  if (contact.host != setup_.station.placement().host) return std::nullopt;
  const auto [known, is_new] = borrowers_.try_emplace(place.holder);
  std::optional<transport::Borrower>& borrower = known->second;
  try {
    if (is_new) borrower.emplace(contact);
    if (borrower) return borrower->borrow(place.store->id, transport::Wait(limits::kPromptReply));
  } catch (const Error& error) {
    if (error.code() != Code::unavailable) {
      fail(error.code(), "cannot map the store of rank {}: {}",
           setup_.catalog.holders()[place.holder].rank, error.what());
    }
    borrower.reset();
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

  const auto has_ucx = [](const auto& peer) { return !peer.contact.ucx.empty(); };
  const bool all_have_ucx =
      std::ranges::all_of(setup_.catalog.holders(), has_ucx) &&
      (setup_.receivers.size() == 1 || std::ranges::all_of(setup_.receivers, has_ucx));
  const Holder& source =
      setup_.catalog.holders()[setup_.catalog.places_of(pieces[0].tensor)[0].holder];
  transport::Puller* over_ucx = all_have_ucx ? station.ucx_puller(source.contact) : nullptr;
  transport_ = over_ucx ? "ucx" : "zmq";
  routes_ =
      std::make_unique<Routes>(setup_.catalog, setup_.receivers, station.placement().group.rank);
  feed_ = std::make_unique<Feed>(
      Feed::Setup{setup_.catalog, *routes_, station.placement().host,
                  over_ucx ? *over_ucx : station.zmq_puller(),
                  over_ucx ? &transport::Contact::ucx : &transport::Contact::zmq, slots,
                  [&station] { station.announce_arrival(); }},
      std::move(pieces));
  station.relay(setup_.feed_id, feed_.get());
}

void Supply::describe(UpdateReport& report) const {
  report.network_bytes = network_bytes_;
  report.transport = transport_;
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
