#include "update/delivery/garage.h"

#include <algorithm>

#include "base/environment.h"
#include "update/errand.h"

namespace rollcast {

std::shared_ptr<Device> Garage::device_with(const std::string& key) {
  if (key == device_->key()) return device_;
  const std::scoped_lock lock(mutex_);
  if (!others_.contains(key)) others_.emplace(key, open_device(key));
  return others_.at(key);
}

Circle Garage::take(const std::vector<int>& ranks) {
  const std::scoped_lock lock(mutex_);
  const auto kept = std::ranges::find(circles_, ranks, &Circle::ranks);
  if (kept == circles_.end()) return {ranks};
  Circle circle = std::move(*kept);
  circles_.erase(kept);
  return circle;
}

void Garage::put_back(Circle circle) {
  if (!circle.communicator) return;
  std::unique_lock lock(mutex_);
  circles_.push_front(std::move(circle));
  if (circles_.size() <= limits::kKeptCommunicators) return;
  auto oldest = std::move(circles_.back().communicator);
  circles_.pop_back();
  lock.unlock();
  discard(std::move(oldest));
}

void Garage::give_up_on(const std::vector<int>& ranks) {
  const std::scoped_lock lock(mutex_);
  hopeless_.insert(ranks);
}

bool Garage::has_given_up_on(const std::vector<int>& ranks) const {
  const std::scoped_lock lock(mutex_);
  return hopeless_.contains(ranks);
}

void Garage::clear() {
  std::unique_lock lock(mutex_);
  auto circles = std::exchange(circles_, {});
  others_.clear();
  hopeless_.clear();
  lock.unlock();
  for (Circle& circle : circles) discard(std::move(circle.communicator));
}

void pin_if_possible(SharedMemory& memory, Device& device) {
  if (memory.is_pinned() || !is_switched_on("ROLLCAST_PIN", true)) return;
  failure_of([&] { memory.hold(device.pin(memory.bytes(), true)); });
}

void discard(std::shared_ptr<void> doomed) noexcept {
  if (!doomed) return;
  try {
    const Errand errand(
        [last = std::move(doomed)](const std::stop_token&) mutable { last.reset(); });
    errand.ends_within(limits::kFarewell);
  } catch (...) {  // NOLINT(bugprone-empty-catch): with no thread to be had, it went on this one.
  }
}

}  // namespace rollcast
