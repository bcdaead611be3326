// A thread for each connection, up to a limit.
//
// The library's own pool adds a thread only when none looks idle. In a burst that strands
// connections behind streams, and one of them can be the call that would end a pause.
#pragma once

#include <httplib.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace rollcast::serve {

class ConnectionThreads final : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(std::size_t limit) : limit_(limit) {}

  // False closes the connection.
  bool enqueue(std::function<void()> serve) override {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(serve));
    if (threads_ == limit_) return true;
    try {
      std::thread([this] { work(); }).detach();
    } catch (const std::system_error&) {
      waiting_.pop_back();
      return false;
    }
    ++threads_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return threads_ == 0; });
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      const std::function<void()> serve = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      serve();
      lock.lock();
    }
    --threads_;
    ended_.notify_all();
  }

  std::size_t limit_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::deque<std::function<void()>> waiting_;
  std::size_t threads_ = 0;
};

}  // namespace rollcast::serve
