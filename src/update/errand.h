// Runs a call that may block, such as an UpdateRequest, so that it cannot hang whoever waits for
// it. When its owner goes it is asked to stop, and is left behind if it does not.
#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <thread>

#include "transport/wait.h"

namespace rollcast {

class Errand {
 public:
  explicit Errand(std::function<void(std::stop_token)> call);
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  ~Errand();

  // Throws the call's exception, a moment after it was thrown: a worker's own account of the
  // same failure says more, and gets that long to arrive.
  void check();

  // Waits for the call to return.
  void finish(const transport::Wait& wait);

  bool ends_within(std::chrono::milliseconds time) const;

 private:
  std::shared_future<void> outcome_;
  std::optional<std::chrono::steady_clock::time_point> ended_at_;
  std::jthread thread_;
};

}  // namespace rollcast
