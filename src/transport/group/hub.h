// Rank 0's thread that every rank of a job talks to. It starts an operation when all have come to
// it, shares what each contributes, and tells all when one fails or dies.
//
// It keeps no count of past operations, so a rank that is restarted simply joins the next one.
#pragma once

#include <map>
#include <thread>
#include <vector>

#include "transport/group/frames.h"

namespace rollcast::transport::group {

class Hub {
 public:
  Hub(std::unique_ptr<Port> port, int ranks);

  const std::string& address() const { return address_; }

 private:
  enum class State : std::uint8_t { idle, waiting, working, contributed };

  // A death that this rank has not been told of yet.
  struct News {
    std::size_t rank;
    Error error;
    int age;  // In beats that the rank has spent waiting.
  };

  struct Seat {
    Peer peer = 0;
    int missed_beats = 0;
    State state = State::idle;
    std::uint64_t ticket = 0;
    std::string operation;
    Bytes contribution;
    std::vector<News> news;  // Oldest first.

    bool is_at_work() const { return state >= State::working; }
  };

  void run(const std::stop_token& stop);
  void handle(const Event& event);
  void welcome(Peer peer, const Frame& hello);
  void handle(std::size_t rank, const Frame& frame);
  void start_if_all_have_come();
  void share_if_all_have_contributed();
  void beat();
  void age_news(Seat& seat);
  void lose(std::size_t rank, const Error& cause);
  void fail_operation(const Error& error);
  void fail_seat(Seat& seat, const Error& error);
  std::string absentees() const;

  std::unique_ptr<Port> port_;
  std::string address_;
  std::vector<Seat> seats_;
  std::map<Peer, std::size_t> ranks_;
  std::jthread thread_;
};

}  // namespace rollcast::transport::group
