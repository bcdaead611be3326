#include "update/errand.h"

namespace rollcast {

Errand::Errand(std::function<void(std::stop_token)> call) {
  std::packaged_task<void(std::stop_token)> task(std::move(call));
  outcome_ = task.get_future();
  thread_ = std::jthread(std::move(task));
}

Errand::~Errand() {
  thread_.request_stop();
  if (!ends_within(limits::kFarewell)) thread_.detach();
}

bool Errand::ends_within(std::chrono::milliseconds time) const {
  return outcome_.wait_for(time) == std::future_status::ready;
}

void Errand::check() {
  if (!ends_within({})) return;
  const auto now = std::chrono::steady_clock::now();
  if (!ended_at_) ended_at_ = now;
  if (now - *ended_at_ > 3 * limits::kPollInterval) outcome_.get();
}

void Errand::finish(const transport::Wait& wait) {
  while (!ends_within(limits::kPollInterval)) wait.check();
  outcome_.get();
}

}  // namespace rollcast
