// Whether deltas pay on a link, judged as they arrive. Pure.
//
// Coding takes time at both ends, so over a fast enough link whole pieces come sooner. Those are
// timed whenever any come, as in a host's first update. Deltas then get a trial in each update, and
// are given up for the rest of it if they fall clearly behind.
#pragma once

#include <algorithm>
#include <cstddef>

#include "transport/wait.h"

namespace rollcast {

class Pace {
 public:
  // `dense_rate` is the last one known, or 0.
  Pace(double dense_rate, std::size_t total_bytes)
      : known_rate_(dense_rate), trial_bytes_(std::max(kLeastBytes, total_bytes / 16)) {}

  bool favours_deltas() const {
    return deltas_.bytes < trial_bytes_ || deltas_.rate() >= kMargin * dense_rate();
  }

  // Pieces that stand for this many bytes of weights arrived in that time.
  void count(std::size_t asked_as_deltas, std::size_t asked_whole, transport::Seconds time) {
    const auto all = static_cast<double>(asked_as_deltas + asked_whole);
    if (all == 0) return;
    deltas_.add(asked_as_deltas, time * (static_cast<double>(asked_as_deltas) / all));
    dense_.add(asked_whole, time * (static_cast<double>(asked_whole) / all));
  }

  double dense_rate() const { return dense_.bytes >= kLeastBytes ? dense_.rate() : known_rate_; }

 private:
  // Fewer say more about buffers and latency than about the link.
  static constexpr std::size_t kLeastBytes = 32 * limits::kMiB;
  // A tensor that changed too much comes whole either way, and that is no reason to give up.
  static constexpr double kMargin = 0.8;

  struct Meter {
    std::size_t bytes = 0;
    transport::Seconds time{};

    void add(std::size_t more, transport::Seconds longer) {
      bytes += more;
      time += longer;
    }
    double rate() const { return static_cast<double>(bytes) / std::max(time.count(), 1e-9); }
  };

  double known_rate_;
  std::size_t trial_bytes_;
  Meter deltas_;
  Meter dense_;
};

}  // namespace rollcast
