#include "serve/engine/generation.h"

namespace rollcast::serve {

void Generation::push(Step step) {
  const std::scoped_lock lock(mutex_);
  steps_.push_back(std::move(step));
  changed_.notify_one();
}

void Generation::fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  error_ = error;
  changed_.notify_one();
}

std::optional<Step> Generation::next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return !steps_.empty() || error_; });
  if (steps_.empty()) {
    if (error_) throw Error(*error_);
    return std::nullopt;
  }
  Step step = std::move(steps_.front());
  steps_.pop_front();
  return step;
}

}  // namespace rollcast::serve
