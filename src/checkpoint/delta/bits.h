// Streams of bits, lowest first, and the two codes for numbers that deltas are written in.
#pragma once

#include <algorithm>
#include <bit>

#include "base/wire.h"

namespace rollcast::delta {

inline int width_of(std::uint64_t value) { return 64 - std::countl_zero(value); }

// `count` is below 64.
inline std::uint64_t low_bits(std::uint64_t value, int count) {
  return value & ((std::uint64_t{1} << count) - 1);
}

// Writes into memory of a fixed size, and drops whatever does not fit.
class BitWriter {
 public:
  static constexpr std::size_t kSlackBytes = 8;

  // Its last kSlackBytes hold no bits.
  explicit BitWriter(std::span<std::byte> room)
      : start_(room.data()), next_(start_), end_(start_ + room.size() - kSlackBytes) {}

  // `value` has at most `count` bits.
  void put(std::uint64_t value, int count) {
    if (count <= kStepBits) return step(value, count);
    step(low_bits(value, 32), 32);
    step(value >> 32, count - 32);
  }

  // For numbers that fall off geometrically around 2^k.
  void put_rice(std::uint64_t value, int k) {
    std::uint64_t zeros = value >> k;
    for (; zeros >= 16; zeros -= 16) step(0, 16);
    put((low_bits(value, k) << 1 | 1) << zeros, static_cast<int>(zeros) + 1 + k);
  }

  // For numbers that may be far above 2^k, up to 2^63.
  void put_exp_golomb(std::uint64_t value, int k) {
    const std::uint64_t high = (value >> k) + 1;
    const int width = width_of(high) - 1;
    put_rice(static_cast<std::uint64_t>(width), 0);
    put(low_bits(high, width), width);
    put(low_bits(value, k), k);
  }

  // In bytes. It stops growing when the room is full.
  std::size_t size() const {
    return static_cast<std::size_t>(std::min(next_ + (pending_count_ + 7) / 8, end_) - start_);
  }

 private:
  static constexpr int kStepBits = 56;

  void step(std::uint64_t value, int count) {
    pending_ |= value << pending_count_;
    pending_count_ += count;
    std::memcpy(next_, &pending_, sizeof pending_);
    next_ = std::min(next_ + pending_count_ / 8, end_);
    pending_ >>= pending_count_ & ~7;
    pending_count_ &= 7;
  }

  std::byte* start_;
  std::byte* next_;
  std::byte* end_;
  std::uint64_t pending_ = 0;
  int pending_count_ = 0;
};

// Reads zeros past the end, which `expect_end` then refuses.
class BitReader {
 public:
  explicit BitReader(std::span<const std::byte> bytes) : bytes_(bytes) {}

  // `count` is below 64.
  std::uint64_t get(int count) {
    if (count > kPeekBits) {
      const std::uint64_t low = get(32);
      return low | get(count - 32) << 32;
    }
    const std::uint64_t value = low_bits(peek(), count);
    at_ += static_cast<std::size_t>(count);
    return value;
  }

  // `k` is below 32.
  std::uint64_t get_rice(int k) {
    std::uint64_t skipped = 0;
    std::uint64_t word = peek();
    for (; low_bits(word, 16) == 0; word = peek()) {
      if (at_ / 8 >= bytes_.size()) fail(Code::corrupt, "the code ends early");
      skipped += 16;
      at_ += 16;
    }
    const int zeros = std::countr_zero(word);
    at_ += static_cast<std::size_t>(zeros + 1 + k);
    return (skipped + static_cast<std::uint64_t>(zeros)) << k | low_bits(word >> zeros >> 1, k);
  }

  std::uint64_t get_exp_golomb(int k) {
    const std::uint64_t width = get_rice(0);
    if (width + static_cast<std::uint64_t>(k) > 63) fail(Code::corrupt, "a number is too long");
    const std::uint64_t high = std::uint64_t{1} << width | get(static_cast<int>(width));
    return (high - 1) << k | get(k);
  }

  void expect_end() const {
    if ((at_ + 7) / 8 > bytes_.size()) fail(Code::corrupt, "the code ends early");
    if ((at_ + 7) / 8 < bytes_.size() || peek() != 0) fail(Code::corrupt, "the code is too long");
  }

 private:
  static constexpr int kPeekBits = 56;

  std::uint64_t peek() const {
    std::uint64_t word = 0;
    const std::size_t byte = at_ / 8;
    if (byte + sizeof word <= bytes_.size()) {
      std::memcpy(&word, &bytes_[byte], sizeof word);
    } else if (byte < bytes_.size()) {
      std::memcpy(&word, &bytes_[byte], bytes_.size() - byte);
    }
    return word >> at_ % 8;
  }

  std::span<const std::byte> bytes_;
  std::size_t at_ = 0;
};

}  // namespace rollcast::delta
