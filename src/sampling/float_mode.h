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
#elif defined(__aarch64__)
  // FPCR: the other half format, default NaN, flush, rounding, flush of halves, and the three bits
  // of the alternate behaviour.
  static constexpr std::uint64_t kUnusual = 0x07C8'0007;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr std::uint64_t kUnusual = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace rollcast::sampling
