// Serves pieces of tensors to other hosts, on a thread of its own.
#pragma once

#include <deque>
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
  Note note{};

  // In place of all that, for a piece that takes work. It runs beside others, on any thread.
  std::function<PieceLookup()> make;
};

class PieceServer {
 public:
  // What it throws, or its `make` does, counts as `never`.
  using Find = std::function<PieceLookup(const PieceKey&, std::span<const std::byte> details)>;

  PieceServer(std::unique_ptr<Port> port, const Secret& secret, Find find);

  const std::string& address() const { return address_; }

  // Says that a piece that was due soon may have come. Thread-safe.
  void look_again() const { port_->wake(); }

 private:
  struct Parked {
    Peer peer;
    pieces::Request request;
    Body details;
    std::chrono::steady_clock::time_point until;
  };

  struct Task {
    Peer peer;
    std::uint64_t ticket;
    PieceLookup lookup;
  };

  void run(const std::stop_token& stop);
  void handle(const Event& event);
  bool try_answer(const Parked& asked);
  void work();
  void answer(Task task);

  std::unique_ptr<Port> port_;
  std::string address_;
  Secret secret_;
  Find find_;
  std::list<Parked> parked_;
  std::deque<Task> tasks_;
  std::jthread thread_;
};

}  // namespace rollcast::transport
