#include "update/station.h"

#include <algorithm>

#include "base/text.h"
#include "transport/zmq/zmq_port.h"

namespace rollcast {

using transport::PieceLookup;
using transport::PieceServer;
using transport::Puller;

const transport::Contact& Station::contact() {
  if (!contact_.zmq.empty()) return contact_;
  const auto secret = transport::Secret::fresh();
  const auto lend = [this](std::uint64_t id) -> std::optional<transport::Loan> {
    const auto store = find_store(id);
    if (!store) return std::nullopt;
    return transport::Loan{store->share(), store};
  };
  const auto serve = [this](const auto& key, auto details) { return find(key, details); };
  lender_ = std::make_unique<transport::Lender>(secret, lend);
  zmq_server_ = std::make_unique<PieceServer>(
      transport::open_zmq_port(placement_.group.token, {{placement_.address, 0}}), secret, serve);
  // UCX would listen on the fabric, which a rank on loopback has not asked for.
  if (placement_.needs_ucx || !transport::is_loopback(placement_.address)) {
    if (auto port = open_ucx_port(placement_.ucx)) {
      ucx_server_ = std::make_unique<PieceServer>(std::move(port), secret, serve);
    }
  }
  contact_ = {placement_.host, lender_->address(), zmq_server_->address(),
              ucx_server_ ? ucx_server_->address() : "", secret};
  return contact_;
}

std::unique_ptr<transport::Port> Station::open_ucx_port(
    const std::optional<transport::UcxOptions>& options) {
  try {
    return options ? transport::open_ucx_port(*options) : nullptr;
  } catch (const Error& error) {
    if (placement_.needs_ucx) throw;
    warn(fmt::format("weights will cross the network by TCP, not by RDMA: {}", error.what()));
    placement_.ucx.reset();
    return nullptr;
  }
}

Puller* Station::ucx_puller(const transport::Contact& source) {
  using namespace transport;
  std::optional<UcxOptions> options = placement_.ucx;
  if (!options) return nullptr;
  // UCX's TCP is tied to one interface, and a joiner's own may be loopback.
  if (options->tcp) options->device = interface_with(route_to(HostPort::parse(source.zmq, 0).host));
  std::unique_ptr<Puller>& puller = ucx_pullers_[options->device];
  if (auto port = puller ? nullptr : open_ucx_port(options)) {
    puller = std::make_unique<Puller>(std::move(port));
  }
  return puller.get();
}

Line Station::line_to(const Catalog& catalog, const Place& first,
                      std::span<const Receiver> receivers) {
  const auto has_ucx = [](const auto& peer) { return !peer.contact.ucx.empty(); };
  if (std::ranges::all_of(catalog.holders(), has_ucx) &&
      (receivers.size() == 1 || std::ranges::all_of(receivers, has_ucx))) {
    Puller* puller = ucx_puller(catalog.holders()[first.holder].contact);
    if (puller != nullptr) return {*puller, true, placement_.host};
  }
  if (!zmq_puller_) {
    zmq_puller_ = std::make_unique<Puller>(transport::open_zmq_port(placement_.group.token));
  }
  return {*zmq_puller_, false, placement_.host};
}

std::shared_ptr<SharedMemory> Station::slot(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  if (!slots_.at(index)) slots_[index] = std::make_shared<SharedMemory>("rollcast-slot");
  return slots_[index];
}

std::shared_ptr<Mirror> Station::mirror(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  if (!mirrors_.at(index)) mirrors_[index] = std::make_shared<Mirror>();
  return mirrors_[index];
}

void Station::free_memory() {
  const std::scoped_lock lock(mutex_);
  slots_ = {};
  mirrors_ = {};
}

void Station::offer_staged(std::size_t index, const std::shared_ptr<const Store>& store) {
  const std::scoped_lock lock(mutex_);
  staged_.at(index) = store;
}

std::shared_ptr<const Store> Station::find_store(std::uint64_t id) {
  if (auto store = shelf_.find(id)) return store;
  const std::scoped_lock lock(mutex_);
  for (const auto& staged : staged_) {
    if (auto store = staged.lock(); store && store->id() == id) return store;
  }
  return nullptr;
}

void Station::relay(std::uint64_t id, PieceServer::Find find) {
  const std::scoped_lock lock(mutex_);
  feed_id_ = id;
  relay_ = std::move(find);
  announce_arrival();
}

void Station::announce_arrival() const {
  if (zmq_server_) zmq_server_->look_again();
  if (ucx_server_) ucx_server_->look_again();
}

PieceLookup Station::find(const transport::PieceKey& key, std::span<const std::byte> details) {
  if (const std::scoped_lock lock(mutex_); relay_ && key.source == feed_id_) {
    return relay_(key, details);
  }
  const auto store = find_store(key.source);
  std::span<const std::byte> bytes;
  try {
    if (store) bytes = store->bytes();
  } catch (const Error& error) {
    warn_once(fmt::format("cannot serve what is kept on the device: {}", error.what()));
    return {PieceLookup::State::never};
  }
  if (store && !details.empty()) {
    const Excerpt excerpt = Excerpt::parse(details);
    return excerpt.cut_from(store, key.offset,
                            excerpt.base ? shelf_.find(excerpt.base->store) : nullptr);
  }
  if (!store || key.offset > bytes.size() || key.bytes > bytes.size() - key.offset) {
    return {PieceLookup::State::never};
  }
  return {PieceLookup::State::here, {bytes.subspan(key.offset, key.bytes), store}};
}

}  // namespace rollcast
