#include "transport/pieces/piece_server.h"

namespace rollcast::transport {
namespace {

using pieces::Reply;
using pieces::Verdict;

// A relay that is slower than this lets its follower go to the holder instead.
constexpr std::chrono::seconds kLongestParking{10};

}  // namespace

PieceServer::PieceServer(std::unique_ptr<Port> port, const Secret& secret, Find find)
    : port_(std::move(port)),
      address_(port_->address()),
      secret_(secret),
      find_(std::move(find)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void PieceServer::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { port_->wake(); });
  while (!stop.stop_requested()) {
    if (const auto event = port_->poll(limits::kFarewell)) handle(*event);
    parked_.remove_if([&](const Parked& asked) { return try_answer(asked); });
  }
}

void PieceServer::handle(const Event& event) {
  if (event.loss) {
    parked_.remove_if([&](const Parked& asked) { return asked.peer == event.peer; });
    return;
  }
  pieces::Request request{};
  bool allowed = false;
  try {
    request = pieces::Request::parse(event.head);
    allowed = request.secret == secret_;
  } catch (const Error&) {
    allowed = false;  // The reply still shows a peer of another release our version.
  }
  if (!allowed || request.ticket == pieces::kPing) {
    const Reply reply{request.ticket, allowed ? Verdict::here : Verdict::not_allowed};
    return port_->send(event.peer, reply.encode(), {});
  }
  parked_.push_back({event.peer, request, std::chrono::steady_clock::now() + kLongestParking});
}

bool PieceServer::try_answer(const Parked& asked) {
  using State = PieceLookup::State;
  const auto& [secret, ticket, key] = asked.request;
  PieceLookup found = key.bytes <= limits::kPieceBytes ? find_(key) : PieceLookup{State::never};
  if (found.state == State::soon && std::chrono::steady_clock::now() < asked.until) return false;
  const Reply reply{ticket, found.state == State::here ? Verdict::here : Verdict::not_held};
  port_->send(asked.peer, reply.encode(), std::move(found.body));
  return true;
}

}  // namespace rollcast::transport
