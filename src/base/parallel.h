// The process's one thread pool. Its threads sleep between calls, and a forked child gets its own.
#pragma once

#include <cstddef>

#include "base/function_ref.h"

namespace rollcast {

// Calls `body(i)` for each i below `count`, on the caller and the pool's threads, and rethrows the
// first exception. Thread-safe: a call that finds the pool busy runs alone.
void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> body);

}  // namespace rollcast
