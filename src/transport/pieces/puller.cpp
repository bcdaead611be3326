#include "transport/pieces/puller.h"

namespace rollcast::transport {
namespace {

using pieces::Verdict;

constexpr std::size_t kConnectionsKept = 32;

Error unwanted() { return {Code::cancelled, "the answer is no longer wanted"}; }

}  // namespace

void Puller::ask(const std::string& address, const Secret& secret, const PieceKey& key,
                 std::size_t tag, Body details) {
  if (!peers_.contains(address)) {
    if (servers_.size() >= kConnectionsKept) {
      const auto idle = std::ranges::find_if(
          servers_, [](const auto& known) { return known.second.questions.empty(); });
      if (idle != servers_.end()) drop(idle->first, unwanted());
    }
    try {
      const Peer peer = port_->dial(address);
      peers_[address] = peer;
      servers_[peer].address = address;
    } catch (const Error& error) {
      return answers_.push_back({tag, {}, error, true});
    }
  }
  const Peer peer = peers_.at(address);
  Server& server = servers_.at(peer);
  if (server.questions.empty()) server.missed_beats = 0;
  server.secret = secret;
  server.questions[++tickets_] = tag;
  port_->send(peer, pieces::Request{secret, tickets_, key}.encode(), std::move(details));
}

std::optional<Puller::Answer> Puller::poll(std::chrono::milliseconds time) {
  if (answers_.empty()) {
    if (auto event = port_->poll(std::min(time, pulse_.time_left()))) handle(std::move(*event));
  }
  if (pulse_.is_due()) beat();
  if (answers_.empty()) return std::nullopt;
  Answer answer = std::move(answers_.front());
  answers_.pop_front();
  return answer;
}

void Puller::tidy() {
  std::vector<Peer> busy;
  for (const auto& [peer, server] : servers_) {
    if (!server.questions.empty()) busy.push_back(peer);
  }
  for (const Peer peer : busy) drop(peer, unwanted());
  while (auto event = port_->poll({})) handle(std::move(*event));
  answers_.clear();
}

void Puller::handle(Event event) {
  const auto found = servers_.find(event.peer);
  if (found == servers_.end()) return;
  if (event.loss) return drop(event.peer, *event.loss);
  Server& server = found->second;
  server.missed_beats = 0;
  try {
    const auto [ticket, verdict, note] = pieces::Reply::parse(event.head);
    if (verdict == Verdict::not_allowed) {
      fail(Code::permission_denied, "it does not know this secret; are the metas stale?");
    }
    const auto question = server.questions.extract(ticket);
    if (!question) return;
    answers_.push_back({question.mapped(), std::move(event.body), std::nullopt, false, note});
    if (verdict == Verdict::not_held) {
      answers_.back().error = Error(Code::not_found, "it no longer holds this checkpoint");
    }
  } catch (const Error& error) {
    drop(event.peer, error);
  }
}

void Puller::beat() {
  std::vector<Peer> silent;
  for (auto& [peer, server] : servers_) {
    if (server.questions.empty()) continue;
    if (++server.missed_beats > limits::kMissedBeats) silent.push_back(peer);
    port_->send(peer, pieces::Request{server.secret, pieces::kPing, {}}.encode(), {});
  }
  for (const Peer peer : silent) drop(peer, silence());
}

void Puller::drop(Peer peer, const Error& cause) {
  const auto gone = servers_.extract(peer);
  peers_.erase(gone.mapped().address);
  port_->hang_up(peer);
  const Error error(cause.code() == Code::not_found ? Code::unavailable : cause.code(),
                    cause.what());
  for (const auto& [ticket, tag] : gone.mapped().questions) {
    answers_.push_back({tag, {}, error, true});
  }
}

}  // namespace rollcast::transport
