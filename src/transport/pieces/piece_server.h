// Serves pieces of tensors to other hosts, on a thread of its own.
#pragma once

#include <functional>
#include <list>
#include <thread>

#include "transport/pieces/frames.h"
#include "transport/port.h"

namespace rollcast::transport {

struct PieceLookup {
  enum class State : std::uint8_t { here, soon, never };

  State state;
  Body body;
};

class PieceServer {
 public:
  using Find = std::function<PieceLookup(const PieceKey&)>;

  PieceServer(std::unique_ptr<Port> port, const Secret& secret, Find find);

  const std::string& address() const { return address_; }

  // Says that a piece that was due soon may have come. Thread-safe.
  void look_again() const { port_->wake(); }

 private:
  struct Parked {
    Peer peer;
    pieces::Request request;
    std::chrono::steady_clock::time_point until;
  };

  void run(const std::stop_token& stop);
  void handle(const Event& event);
  bool try_answer(const Parked& asked);

  std::unique_ptr<Port> port_;
  std::string address_;
  Secret secret_;
  Find find_;
  std::list<Parked> parked_;
  std::jthread thread_;
};

}  // namespace rollcast::transport
