// How much memory this process can still take.
#pragma once

#include <cstddef>

namespace rollcast {

// The least that the host and the process's control group have left, counting caches as free.
std::size_t free_memory_bytes();

}  // namespace rollcast
