#include "device/npu/allocation.h"

#include <deque>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/limits.h"

namespace rollcast::npu {
namespace {

// ACL logs each refusal, so it is not asked often.
constexpr auto kRetryInterval = 10 * limits::kPollInterval;

bool is_refused_for_a_capture(aclError result) {
  return result == ACL_ERROR_RT_STREAM_CAPTURED || result == ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT;
}

struct Release {
  // False if it must be tried again.
  bool attempt() const {
    // The wait has a bound, because a broadcast whose peer has died is work on the device too.
    constexpr std::chrono::duration<std::int32_t, std::milli> kPatience = limits::kPromptReply;
    bool is_refused = false;
    context.try_run([&] {
      is_refused =
          is_refused_for_a_capture(acl().aclrtSynchronizeDeviceWithTimeout(kPatience.count())) ||
          is_refused_for_a_capture(call());
    });
    return !is_refused;
  }

  Context context;
  std::function<aclError()> call;
};

// It has one thread for as long as it has any releases.
class DeferredReleases {
 public:
  void add(Release release) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(release));
    if (!has_thread_) std::thread([this] { retry(); }).detach();
    has_thread_ = true;
  }

 private:
  void retry() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      Release next = std::move(waiting_.front());
      waiting_.pop_front();
      // Destroying a call can add another release.
      lock.unlock();
      if (next.attempt()) {
        next.call = nullptr;
      } else {
        std::this_thread::sleep_for(kRetryInterval);
      }
      lock.lock();
      if (next.call) waiting_.push_back(std::move(next));
    }
    has_thread_ = false;
  }

  std::mutex mutex_;
  std::deque<Release> waiting_;
  bool has_thread_ = false;
};

}  // namespace

Buffer allocate(Context context, std::size_t bytes) {
  void* address = nullptr;
  context.run([&] {
    check(acl().aclrtMalloc(&address, std::max<std::size_t>(bytes, 1), ACL_MEM_MALLOC_HUGE_FIRST),
          fmt::format("allocate {} bytes", bytes));
  });
  return {static_cast<std::byte*>(address), [context](std::byte* memory) {
            release_when_idle(context, [memory] { return acl().aclrtFree(memory); });
          }};
}

void release_when_idle(Context context, std::function<aclError()> release) noexcept {
  Release due{context, std::move(release)};
  if (due.attempt()) return;
  try {
    static auto* const deferred = new DeferredReleases;  // Its thread may outlive `main`.
    deferred->add(std::move(due));
  } catch (...) {  // NOLINT(bugprone-empty-catch): it waits for the next thread that can be had.
  }
}

}  // namespace rollcast::npu
