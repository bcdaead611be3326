// Asks piece servers for pieces, many at a time, and keeps its connections for the next update.
// Every question gets one answer, even if the server dies or falls silent. Not thread-safe.
#pragma once

#include <deque>
#include <map>

#include "transport/pieces/frames.h"
#include "transport/port.h"
#include "transport/pulse.h"

namespace rollcast::transport {

class Puller {
 public:
  struct Answer {
    std::size_t tag;
    Body piece;
    std::optional<Error> error;
    bool is_server_lost = false;  // Then there is no point in asking it for more.
    Note note{};
  };

  explicit Puller(std::unique_ptr<Port> port) : port_(std::move(port)) {}

  void ask(const std::string& address, const Secret& secret, const PieceKey& key, std::size_t tag,
           Body details = {});

  // Nothing, if that time or a beat passed, or the puller was woken.
  std::optional<Answer> poll(std::chrono::milliseconds time = limits::kBeatInterval);

  void wake() { port_->wake(); }  // Thread-safe.

  // Drops open questions, and connections that are dead or too many. Call it between updates.
  void tidy();

 private:
  struct Server {
    std::string address;
    Secret secret;
    std::map<std::uint64_t, std::size_t> questions;  // Tags by ticket.
    int missed_beats = 0;
  };

  void handle(Event event);
  void beat();
  void drop(Peer peer, const Error& cause);

  std::unique_ptr<Port> port_;
  std::map<Peer, Server> servers_;
  std::map<std::string, Peer> peers_;
  std::deque<Answer> answers_;
  std::uint64_t tickets_ = pieces::kPing;
  Pulse pulse_;
};

}  // namespace rollcast::transport
