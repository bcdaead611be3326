// Runs calls on one thread that lives as long as this does, for a library that keeps pointers into
// a thread's own storage between them. For one caller at a time.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "base/function_ref.h"

namespace rollcast {

class ResidentThread {
 public:
  // Returns when `call` has, and throws what it throws.
  void run(FunctionRef<void()> call) {
    std::unique_lock lock(mutex_);
    task_ = std::packaged_task<void()>([call] { call(); });
    std::future<void> outcome = task_.get_future();
    asked_.notify_one();
    lock.unlock();
    outcome.get();
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (asked_.wait(lock, stop, [&] { return task_.valid(); })) std::exchange(task_, {})();
  }

  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::packaged_task<void()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace rollcast
