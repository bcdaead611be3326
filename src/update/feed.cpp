#include "update/feed.h"

#include <algorithm>

namespace rollcast {
namespace {

using transport::PieceLookup;

// Enough on the way to fill a fast link.
constexpr std::size_t kWindowBytes = 8 * limits::kMiB;
constexpr std::size_t kWindowPieces = 512;

}  // namespace

Feed::Feed(Setup setup, std::vector<Piece> pieces)
    : setup_(std::move(setup)), pieces_(std::move(pieces)), arrived_(pieces_.size()) {
  missing_.resize(pieces_.back().turn + 1);
  for (const Piece& piece : pieces_) ++missing_[piece.turn];
}

void Feed::start() {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      run(stop);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      failure_ = std::current_exception();
      changed_.notify_all();
    }
    setup_.line.puller().tidy();
  });
}

void Feed::await(std::size_t turn, const transport::Wait& wait) {
  for (;; wait.check()) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limits::kPollInterval, [&] { return failure_ || missing_[turn] == 0; });
    if (failure_) std::rethrow_exception(failure_);
    if (missing_[turn] == 0) return;
  }
}

void Feed::release(std::size_t turn) {
  const std::scoped_lock lock(mutex_);
  released_ = turn + 1;
  setup_.line.puller().wake();
}

PieceLookup Feed::find(const transport::PieceKey& key) {
  const auto piece = std::ranges::lower_bound(pieces_, key.offset, {},
                                              [&](const Piece& p) { return position_of(p); });
  const std::scoped_lock lock(mutex_);
  if (piece == pieces_.end() || position_of(*piece) != key.offset || piece->turn < overwritten_) {
    return {PieceLookup::State::never};
  }
  if (!arrived_[static_cast<std::size_t>(piece - pieces_.begin())]) {
    return {failure_ ? PieceLookup::State::never : PieceLookup::State::soon};
  }
  // A copy, so that a slow reader never holds a slot up.
  const auto bytes = memory_of(*piece);
  return {PieceLookup::State::here, transport::Body::of({bytes.begin(), bytes.end()})};
}

void Feed::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { setup_.line.puller().wake(); });
  setup_.line.puller().tidy();
  for (std::size_t next = 0; !stop.stop_requested();) {
    for (; next < pieces_.size() && may_ask_for(pieces_[next]); ++next) {
      attempts_[next] = 0;
      bytes_asked_ += pieces_[next].bytes;
      ask(next, std::nullopt);
    }
    if (next == pieces_.size() && attempts_.empty()) return;
    if (auto answer = setup_.line.puller().poll()) accept(std::move(*answer));
  }
}

bool Feed::may_ask_for(const Piece& piece) {
  if (bytes_asked_ >= kWindowBytes || attempts_.size() >= kWindowPieces) return false;
  const std::scoped_lock lock(mutex_);
  if (piece.turn >= released_ + kSlots) return false;
  if (piece.turn >= kSlots) overwritten_ = piece.turn - kSlots + 1;
  return true;
}

std::optional<Source> Feed::source_for(const Piece& piece, std::size_t attempt) const {
  const Receiver* relay = setup_.routes.relay_for(piece.tensor);
  if (relay != nullptr && attempt-- == 0) {
    return Source{relay->rank, &relay->contact, {relay->feed, position_of(piece), piece.bytes}};
  }
  const Place* place = setup_.routes.place_for(piece.tensor, attempt);
  if (place == nullptr) return std::nullopt;
  const Holder& holder = setup_.catalog.holders()[place->holder];
  return Source{holder.rank,
                &holder.contact,
                {place->store->id, place->entry->offset + piece.begin, piece.bytes}};
}

void Feed::ask(std::size_t index, std::optional<Error> last_failure) {
  const Piece& piece = pieces_[index];
  const auto source = [&](std::size_t attempt) { return source_for(piece, attempt); };
  setup_.line.ask({index, setup_.catalog.manifest().entries()[piece.tensor].name, source, {}},
                  attempts_.at(index), std::move(last_failure));
}

void Feed::accept(transport::Puller::Answer answer) {
  const Piece& piece = pieces_[answer.tag];
  const auto bytes = answer.piece.bytes;
  const Digest& digest =
      setup_.catalog.places_of(piece.tensor)[0].digests[piece.begin / limits::kPieceBytes];
  if (!answer.error && (bytes.size() != piece.bytes || digest_of(bytes) != digest)) {
    answer.error = Error(Code::corrupt, "what it sent does not match its digest");
  }
  if (answer.error) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is the source that was asked.
    const Source source = *source_for(piece, attempts_.at(answer.tag)++);
    return ask(answer.tag, setup_.line.blame(source, *answer.error, answer.is_server_lost));
  }
  std::ranges::copy(bytes, memory_of(piece).begin());
  attempts_.erase(answer.tag);
  bytes_asked_ -= piece.bytes;
  {
    const std::scoped_lock lock(mutex_);
    arrived_[answer.tag] = true;
    if (--missing_[piece.turn] == 0) changed_.notify_all();
  }
  setup_.on_arrival();
}

std::uint64_t Feed::position_of(const Piece& piece) const {
  return setup_.catalog.manifest().entries()[piece.tensor].offset + piece.begin;
}

std::span<std::byte> Feed::memory_of(const Piece& piece) const {
  return setup_.slots[piece.turn % kSlots].subspan(piece.offset, piece.bytes);
}

}  // namespace rollcast
