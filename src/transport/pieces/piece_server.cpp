#include "transport/pieces/piece_server.h"

#include "base/parallel.h"

namespace rollcast::transport {
namespace {

using pieces::Reply;
using pieces::Verdict;

// A relay that is slower than this lets its follower go to the holder instead.
constexpr std::chrono::seconds kLongestParking{10};
// Pings and requests take turns with the work, so that neither keeps the other waiting.
constexpr int kEventsPerTurn = 256;
constexpr std::size_t kTasksPerTurn = 16;

PieceLookup or_never(FunctionRef<PieceLookup()> look_up) {
  try {
    return look_up();
  } catch (const std::exception&) {
    return {PieceLookup::State::never};
  }
}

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
    for (int i = 0; i < kEventsPerTurn; ++i) {
      const bool is_idle = i == 0 && tasks_.empty();
      const auto event = port_->poll(is_idle ? limits::kFarewell : std::chrono::seconds(0));
      if (!event) break;
      handle(*event);
    }
    parked_.remove_if([&](const Parked& asked) { return try_answer(asked); });
    if (!tasks_.empty()) work();
  }
}

void PieceServer::handle(const Event& event) {
  if (event.loss) {
    parked_.remove_if([&](const Parked& asked) { return asked.peer == event.peer; });
    std::erase_if(tasks_, [&](const Task& task) { return task.peer == event.peer; });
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
  parked_.push_back(
      {event.peer, request, event.body, std::chrono::steady_clock::now() + kLongestParking});
}

bool PieceServer::try_answer(const Parked& asked) {
  using State = PieceLookup::State;
  const PieceKey& key = asked.request.key;
  PieceLookup found = or_never([&] {
    return key.bytes <= limits::kPieceBytes ? find_(key, asked.details.bytes)
                                            : PieceLookup{State::never};
  });
  if (found.state == State::soon && std::chrono::steady_clock::now() < asked.until) return false;
  Task task{asked.peer, asked.request.ticket, std::move(found)};
  task.lookup.make ? tasks_.push_back(std::move(task)) : answer(std::move(task));
  return true;
}

void PieceServer::work() {
  const std::size_t count = std::min(tasks_.size(), kTasksPerTurn);
  parallel_for(count, [&](std::size_t i) { tasks_[i].lookup = or_never(tasks_[i].lookup.make); });
  for (std::size_t i = 0; i < count; ++i) {
    answer(std::move(tasks_.front()));
    tasks_.pop_front();
  }
}

void PieceServer::answer(Task task) {
  const bool is_here = task.lookup.state == PieceLookup::State::here;
  const Reply reply{task.ticket, is_here ? Verdict::here : Verdict::not_held, task.lookup.note};
  port_->send(task.peer, reply.encode(), std::move(task.lookup.body));
}

}  // namespace rollcast::transport
