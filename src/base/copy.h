// Copying weights: far more bytes than any cache holds, which nobody reads again soon.
#pragma once

#include <cstddef>
#include <span>

namespace rollcast {

struct Copy {
  std::byte* to;
  std::span<const std::byte> from;
};

// Shares the bytes evenly among the pool's threads, however they are spread over the copies.
void copy_in_parallel(std::span<const Copy> copies);

}  // namespace rollcast
