#include "base/uninherited.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <mutex>

namespace rollcast {
namespace {

// Each is a descriptor plus one, or 0. A fork can come at any time, so there is no lock.
std::array<std::atomic<int>, 1024> entries;

// The numbers stay taken, since the child has copies of the objects that own them.
void blank_out() {
  const int blank = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  for (std::atomic<int>& entry : entries) {
    if (const int fd = entry - 1; fd >= 0) ::dup3(blank, fd, O_CLOEXEC);
  }
  ::close(blank);
}

}  // namespace

Uninherited::Uninherited(int fd) {
  static std::once_flag once;
  std::call_once(once, ::pthread_atfork, nullptr, nullptr, blank_out);
  for (std::atomic<int>& entry : entries) {
    if (int free = 0; entry.compare_exchange_strong(free, fd + 1)) {
      entry_.reset(&entry);
      return;
    }
  }
}

}  // namespace rollcast
