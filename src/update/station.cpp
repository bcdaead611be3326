#include "update/station.h"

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
    const auto store = shelf_.find(id);
    if (!store) return std::nullopt;
    return transport::Loan{store->share(), store};
  };
  const auto serve = [this](const transport::PieceKey& key) { return find(key); };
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

Puller& Station::zmq_puller() {
  if (!zmq_puller_) {
    zmq_puller_ = std::make_unique<Puller>(transport::open_zmq_port(placement_.group.token));
  }
  return *zmq_puller_;
}

std::shared_ptr<SharedMemory> Station::slot(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  if (!slots_.at(index)) slots_[index] = std::make_shared<SharedMemory>("rollcast-slot");
  return slots_[index];
}

void Station::free_slots() {
  const std::scoped_lock lock(mutex_);
  slots_ = {};
}

void Station::relay(std::uint64_t id, Feed* feed) {
  const std::scoped_lock lock(mutex_);
  feed_id_ = id;
  feed_ = feed;
  announce_arrival();
}

void Station::announce_arrival() const {
  if (zmq_server_) zmq_server_->look_again();
  if (ucx_server_) ucx_server_->look_again();
}

PieceLookup Station::find(const transport::PieceKey& key) {
  if (const std::scoped_lock lock(mutex_); feed_ != nullptr && key.source == feed_id_) {
    return feed_->find(key);
  }
  const auto store = shelf_.find(key.source);
  std::span<const std::byte> bytes;
  try {
    if (store) bytes = store->bytes();
  } catch (const Error& error) {
    warn_once(fmt::format("cannot serve what is kept on the device: {}", error.what()));
    return {PieceLookup::State::never};
  }
  if (!store || key.offset > bytes.size() || key.bytes > bytes.size() - key.offset) {
    return {PieceLookup::State::never};
  }
  return {PieceLookup::State::here, {bytes.subspan(key.offset, key.bytes), store}};
}

}  // namespace rollcast
