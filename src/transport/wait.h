// A wait that ends: at its deadline, or when its owner cancels it.
#pragma once

#include <chrono>
#include <cmath>
#include <functional>

#include "base/fail.h"
#include "base/limits.h"

namespace rollcast::transport {

using Seconds = std::chrono::duration<double>;

inline void check_timeout(Seconds timeout) {
  if (std::isnan(timeout.count()) || timeout.count() <= 0 || timeout > limits::kLongestTimeout) {
    fail(Code::invalid_argument, "the timeout must be above 0 and at most a year, got {} s",
         timeout.count());
  }
}

class Wait {
 public:
  // `check_cancelled` may be empty. It cancels by throwing.
  explicit Wait(Seconds timeout, std::function<void()> check_cancelled = nullptr)
      : timeout_(timeout), check_cancelled_(std::move(check_cancelled)) {}

  // Call it between naps of at most limits::kPollInterval.
  void check() const {
    if (check_cancelled_) check_cancelled_();
    if (has_run_out()) fail(Code::timeout, "no answer within {} s", timeout_.count());
  }

  bool has_run_out() const { return std::chrono::steady_clock::now() - start_ > timeout_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Seconds timeout_;
  std::function<void()> check_cancelled_;
};

}  // namespace rollcast::transport
