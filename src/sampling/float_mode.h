// Round to nearest, with subnormals, for as long as this object lives.
//
// A host program may have set its threads to flush subnormals to zero (torch.set_flush_denormal
// does, and so can a library built with fast math), which would change which tokens tie.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace rollcast::sampling {

class StandardFloatMode {
 public:
  StandardFloatMode() : saved_(read()) {
    if ((saved_ & kUnusual) != 0) write(saved_ & ~kUnusual);
  }
  ~StandardFloatMode() {
    if ((saved_ & kUnusual) != 0) write(saved_);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kUnusual = 0xE040;  // MXCSR: flush, rounding, subnormals as zero.
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr std::uint64_t kUnusual = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace rollcast::sampling
