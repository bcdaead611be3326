// The least that any sampler must do: read each logit once.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rollcast::bench {

// A SIMD maximum over a row's 32-bit words, whatever they hold.
std::int32_t read_once(const void* row, std::size_t bytes);

}  // namespace rollcast::bench
