#include "update/staging/relay.h"

namespace rollcast {
namespace {

using transport::Body;
using transport::PieceLookup;

// Codes are kept until the update is staged, in at most this share of the mirror's size.
constexpr std::size_t kLeastShrinking = 4;

}  // namespace

Relay::Relay(Station& station, std::uint64_t feed_id, const Mirror& mirror, std::size_t cuts)
    : station_(station), mirror_(mirror), arrivals_(cuts) {
  station.relay(feed_id, [this](const transport::PieceKey& key, auto details) {
    return find(key.offset, Excerpt::parse(details));
  });
}

void Relay::announce(std::size_t cut, const std::optional<ShardAddress>& base,
                     std::span<const std::byte> code) {
  Arrival arrival;
  if (base && code.size() <= mirror_.bytes_in(cut) / kLeastShrinking) {
    arrival = {base, Body::of({code.begin(), code.end()})};
  }
  {
    const std::scoped_lock lock(mutex_);
    arrivals_[cut] = std::move(arrival);
  }
  station_.announce_arrival();
}

PieceLookup Relay::find(std::size_t cut, const Excerpt& excerpt) {
  std::unique_lock lock(mutex_);
  const std::optional<Arrival> arrival = arrivals_.at(cut);
  lock.unlock();
  if (!arrival) return {PieceLookup::State::soon};
  const auto& content = mirror_.content_of(cut);
  if (content && excerpt.base && excerpt.base == arrival->base) {
    return {PieceLookup::State::here, arrival->code, content->digest};
  }
  // A copy, so that a slow reader never holds the mirror up.
  const Body whole = Body::of(mirror_.read(cut));
  return {PieceLookup::State::here, whole, content ? content->digest : digest_of(whole.bytes)};
}

}  // namespace rollcast
