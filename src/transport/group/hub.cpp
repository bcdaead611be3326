#include "transport/group/hub.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "transport/pulse.h"

namespace rollcast::transport::group {

Hub::Hub(std::unique_ptr<Port> port, int ranks)
    : port_(std::move(port)),
      address_(port_->address()),
      seats_(static_cast<std::size_t>(ranks)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Hub::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { port_->wake(); });
  for (Pulse pulse; !stop.stop_requested();) {
    if (const auto event = port_->poll(pulse.time_left())) handle(*event);
    if (pulse.is_due()) beat();
  }
}

void Hub::handle(const Event& event) {
  const auto known = ranks_.find(event.peer);
  const std::optional rank = known != ranks_.end() ? std::optional(known->second) : std::nullopt;
  if (event.loss) {
    if (rank) lose(*rank, *event.loss);
    return;
  }
  try {
    const Frame frame = Frame::parse(event);
    if (rank) return handle(*rank, frame);
    if (frame.kind != Kind::hello) fail(Code::unavailable, "rank 0 had given this rank up");
    welcome(event.peer, frame);
  } catch (...) {
    send(*port_, event.peer, Kind::failed, 0, body_of(current_error()));
    if (rank) lose(*rank, current_error());
  }
}

void Hub::welcome(Peer peer, const Frame& hello) {
  WireReader in(hello.body);
  const std::size_t rank = in.get<std::uint32_t>();
  if (const std::size_t ranks = in.get<std::uint32_t>(); ranks != seats_.size() || rank >= ranks) {
    fail(Code::invalid_argument, "its job has {} ranks, and this is rank {} of {}", seats_.size(),
         rank, ranks);
  }
  if (seats_[rank].peer != 0) {
    if (seats_[rank].missed_beats < limits::kBeatsToReturn / 2) {
      fail(Code::invalid_argument, "its job has a rank {} already; give each job its own port",
           rank);
    }
    lose(rank, Error(Code::unavailable, "it was restarted"));
  }
  seats_[rank] = {.peer = peer};
  ranks_[peer] = rank;
  for (Seat& seat : seats_) {
    std::erase_if(seat.news, [&](const News& news) { return news.rank == rank; });
  }
  send(*port_, peer, Kind::welcome, 0);
}

void Hub::handle(std::size_t rank, const Frame& frame) {
  Seat& seat = seats_[rank];
  seat.missed_beats = 0;
  if (frame.kind == Kind::enter) {
    seat.state = State::waiting;
    seat.ticket = frame.ticket;
    seat.operation = text_of(frame.body);
    return start_if_all_have_come();
  }
  if (frame.ticket != seat.ticket) return;
  if (frame.kind == Kind::leave) {
    const bool was_at_work = seat.is_at_work();
    seat.state = State::idle;
    if (frame.body.empty()) return;
    send(*port_, seat.peer, Kind::leave, seat.ticket);
    if (!was_at_work) return;
    const Error error = WireReader(frame.body).get_error();
    fail_operation({error.code(), fmt::format("rank {}: {}", rank, error.what())});
  } else if (seat.state == State::working &&
             (frame.kind == Kind::more || frame.kind == Kind::data)) {
    append(seat.contribution, frame);
    if (frame.kind == Kind::more) return;
    seat.state = State::contributed;
    share_if_all_have_contributed();
  }
}

void Hub::start_if_all_have_come() {
  if (std::ranges::any_of(seats_, [](const Seat& s) { return s.state != State::waiting; })) return;
  for (Seat& seat : seats_) {
    seat.state = State::working;
    seat.contribution.clear();
  }
  for (std::size_t rank = 1; rank < seats_.size(); ++rank) {
    if (seats_[rank].operation == seats_[0].operation) continue;
    return fail_operation(
        {Code::invalid_argument,
         fmt::format("the ranks must make the same call, but rank 0 is at {} and rank {} at {}",
                     seats_[0].operation, rank, seats_[rank].operation)});
  }
  for (const Seat& seat : seats_) send(*port_, seat.peer, Kind::start, seat.ticket);
}

void Hub::share_if_all_have_contributed() {
  if (std::ranges::any_of(seats_, [](const Seat& s) { return s.state != State::contributed; })) {
    return;
  }
  WireWriter out;
  out.put_list(seats_, [&](const Seat& seat) { out.put_bytes(seat.contribution); });
  const Body all = Body::of(out.take());
  // Rank 0 last, since it may exit as soon as it has this.
  for (Seat& seat : std::views::reverse(seats_)) {
    seat.state = State::working;
    seat.contribution = {};
    send(*port_, seat.peer, Kind::data, seat.ticket, all);
  }
}

void Hub::beat() {
  const Body absent = body_of(absentees());
  for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
    Seat& seat = seats_[rank];
    if (seat.peer == 0) continue;
    if (++seat.missed_beats > limits::kMissedBeats) {
      lose(rank, silence());
      continue;
    }
    send(*port_, seat.peer, Kind::beat, 0, absent);
    if (seat.state == State::waiting) age_news(seat);
  }
}

// One failure stands for all deaths so far. After it, a rank waits for replacements as for any late
// rank.
void Hub::age_news(Seat& seat) {
  for (News& news : seat.news) {
    if (++news.age <= limits::kBeatsToReturn) continue;
    fail_seat(seat, news.error);
    return seat.news.clear();
  }
}

void Hub::lose(std::size_t rank, const Error& cause) {
  const Seat lost = std::exchange(seats_[rank], {});
  ranks_.erase(lost.peer);
  const Error error(Code::unavailable, fmt::format("rank {} is lost: {}", rank, cause.what()));
  for (Seat& seat : seats_) {
    if (lost.is_at_work() && seat.is_at_work()) {
      fail_seat(seat, error);
    } else if (seat.peer != 0) {
      seat.news.push_back({rank, error, seat.state == State::waiting ? lost.missed_beats : 0});
    }
  }
}

void Hub::fail_operation(const Error& error) {
  for (Seat& seat : seats_) {
    if (seat.is_at_work()) fail_seat(seat, error);
  }
}

void Hub::fail_seat(Seat& seat, const Error& error) {
  seat.state = State::idle;
  send(*port_, seat.peer, Kind::failed, seat.ticket, body_of(error));
}

std::string Hub::absentees() const {
  constexpr std::size_t kShown = 8;
  std::vector<std::size_t> ranks;
  for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
    if (seats_[rank].state != State::waiting) ranks.push_back(rank);
  }
  const std::size_t shown = std::min(ranks.size(), kShown);
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s",
                     fmt::join(std::span(ranks).first(shown), ", "),
                     ranks.size() > shown ? fmt::format(" and {} more", ranks.size() - shown) : "");
}

}  // namespace rollcast::transport::group
