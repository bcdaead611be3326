// Numbers that must differ between calls, processes and forks: fresh seeds and unique names.
#pragma once

#include <sys/random.h>

#include <cstdint>

#include "base/fail.h"

namespace rollcast {

inline std::uint64_t fresh_random() {
  std::uint64_t value = 0;
  while (::getrandom(&value, sizeof value, 0) != sizeof value) {
    if (errno != EINTR) fail_errno("getrandom");
  }
  return value;
}

}  // namespace rollcast
