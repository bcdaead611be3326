#include "checkpoint/delta/codec.h"

#include <limits>

#include "checkpoint/delta/bits.h"
#include "checkpoint/delta/scan.h"

namespace rollcast::delta {
namespace {

constexpr int kExponentBits = 11;  // Enough for every type's.
constexpr int kPivotBits = 12;
constexpr int kRiceBits = 5;

// A type without an exponent has one band. Stored deltas depend on these.
int exponent_bits_of(DType dtype) {
  switch (dtype) {
    case DType::f8_e4m3:
    case DType::f8_e4m3_fnuz:
      return 4;
    case DType::f8_e5m2:
    case DType::f8_e5m2_fnuz:
    case DType::f16:
      return 5;
    case DType::bf16:
    case DType::f32:
    case DType::c64:
      return 8;
    case DType::f64:
      return 11;
    default:
      return 0;
  }
}

// A piece's values as bit patterns. Neighbouring floats have neighbouring patterns.
template <typename T>
struct Values {
  static constexpr int kBits = std::numeric_limits<T>::digits;

  Values(DType dtype, std::span<const std::byte> piece)
      : bytes(piece), mantissa_bits(kBits - 1 - exponent_bits_of(dtype)) {}

  std::size_t size() const { return bytes.size() / sizeof(T); }

  T operator[](std::size_t position) const {
    T value;
    std::memcpy(&value, &bytes[position * sizeof(T)], sizeof value);
    return value;
  }

  std::uint64_t magnitude(std::size_t position) const {
    return low_bits((*this)[position], kBits - 1);
  }
  int exponent(std::size_t position) const {
    return static_cast<int>(magnitude(position) >> mantissa_bits);
  }

  // One exponent less makes the same move twice as many steps long.
  static int step_bits(int pivot, int exponent) {
    return std::clamp(pivot - exponent, 0, kBits - 2);
  }

  std::span<const std::byte> bytes;
  int mantissa_bits;
};

struct Change {
  std::uint32_t position;
  bool is_down;
  std::int16_t exponent;  // The old value's. Only the encoder notes it.
  std::uint64_t steps;
};

// Kept from piece to piece, so that a thread soon stops allocating.
struct Scratch {
  Bands bands;
  Positions positions;
  Positions numbers;
  std::vector<Change> all_changes;
  std::array<std::vector<Change>, kBands> changes;
  std::vector<int> samples;
  Bytes code;
};

Scratch& this_threads_scratch() {
  thread_local Scratch scratch;
  return scratch;
}

// Ascending numbers, by the gaps between them.
void put_numbers(BitWriter& out, const Positions& numbers) {
  out.put_exp_golomb(numbers.size(), 0);
  if (numbers.empty()) return;
  // Rice's best parameter is the logarithm of the mean, rounded down, give or take a few percent.
  const int k = width_of((numbers.back() + 1 - numbers.size()) / numbers.size() | 1) - 1;
  out.put(static_cast<std::uint64_t>(k), kRiceBits);
  for (std::uint32_t next = 0; const std::uint32_t number : numbers) {
    out.put_rice(number - next, k);
    next = number + 1;
  }
}

void get_numbers(BitReader& in, std::size_t end, Positions& numbers) {
  const std::uint64_t count = in.get_exp_golomb(0);
  if (count > end) fail(Code::corrupt, "the code picks {} of {} values", count, end);
  numbers.resize(count);
  if (count == 0) return;
  const auto k = static_cast<int>(in.get(kRiceBits));
  for (std::uint64_t next = 0; std::uint32_t& number : numbers) {
    next += in.get_rice(k);
    if (next >= end) fail(Code::corrupt, "the code picks value {} of {}", next, end);
    number = static_cast<std::uint32_t>(next++);
  }
}

int quantile(std::vector<int>& samples, std::size_t part, std::size_t parts) {
  const auto nth = samples.begin() + static_cast<std::ptrdiff_t>(samples.size() * part / parts);
  std::ranges::nth_element(samples, nth);
  return *nth;
}

// A few dozen tell a quantile well enough.
std::size_t stride_to_sample(std::size_t count) { return count / 64 + 1; }

// Gives each band about as many changes.
template <typename T>
Cuts put_cuts(BitWriter& out, const Values<T>& before, Scratch& scratch) {
  const std::vector<Change>& changed = scratch.all_changes;
  scratch.samples.clear();
  for (std::size_t i = 0; i < changed.size(); i += stride_to_sample(changed.size())) {
    scratch.samples.push_back(changed[i].exponent);
  }
  Cuts cuts{};
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    const auto exponent = static_cast<std::uint64_t>(quantile(scratch.samples, i + 1, kBands));
    out.put(exponent, kExponentBits);
    cuts[i] = exponent << before.mantissa_bits;
  }
  return cuts;
}

template <typename T>
Cuts get_cuts(BitReader& in, const Values<T>& before) {
  Cuts cuts{};
  for (std::uint64_t& cut : cuts) {
    const std::uint64_t exponent = in.get(kExponentBits);
    if (width_of(exponent) + before.mantissa_bits >= before.kBits) {
      fail(Code::corrupt, "the type has no exponent {}", exponent);
    }
    cut = exponent << before.mantissa_bits;
  }
  if (!std::ranges::is_sorted(cuts)) fail(Code::corrupt, "the bands are out of order");
  return cuts;
}

template <typename T>
void put_band(BitWriter& out, const Values<T>& before, std::size_t band, Scratch& scratch) {
  const std::vector<Change>& changes = scratch.changes[band];
  Positions& numbers = scratch.numbers;
  numbers.resize(changes.size());
  std::ranges::transform(changes, numbers.begin(), &Change::position);
  scratch.bands[band].to_ranks(numbers);
  put_numbers(out, numbers);

  std::size_t leaps = 0;  // Changes of more than one step.
  for (std::uint32_t i = 0; i < changes.size(); ++i) {
    out.put(changes[i].is_down ? 1 : 0, 1);
    numbers[leaps] = i;
    leaps += static_cast<std::size_t>(changes[i].steps > 1);
  }
  numbers.resize(leaps);
  put_numbers(out, numbers);
  if (leaps == 0) return;

  scratch.samples.clear();
  for (std::size_t i = 0; i < leaps; i += stride_to_sample(leaps)) {
    const Change& leap = changes[numbers[i]];
    scratch.samples.push_back(leap.exponent + width_of(leap.steps - 1) - 1);
  }
  const int pivot = quantile(scratch.samples, 1, 2);
  out.put(static_cast<std::uint64_t>(pivot), kPivotBits);
  for (const std::uint32_t i : numbers) {
    out.put_exp_golomb(changes[i].steps - 2, before.step_bits(pivot, changes[i].exponent));
  }
}

template <typename T>
void get_band(BitReader& in, const Values<T>& before, std::size_t band, Scratch& scratch) {
  std::vector<Change>& changes = scratch.changes[band];
  Positions& numbers = scratch.numbers;
  get_numbers(in, scratch.bands[band].size(), numbers);
  scratch.bands[band].to_positions(numbers);
  changes.resize(numbers.size());
  for (std::size_t i = 0; i < changes.size(); ++i) changes[i] = {numbers[i], in.get(1) != 0, 0, 1};

  get_numbers(in, changes.size(), numbers);
  if (numbers.empty()) return;
  const auto pivot = static_cast<int>(in.get(kPivotBits));
  for (const std::uint32_t i : numbers) {
    changes[i].steps =
        2 + in.get_exp_golomb(before.step_bits(pivot, before.exponent(changes[i].position)));
  }
}

// Goes by blocks, so that it reads the values that changed while they are in the nearest cache.
// Returns false, early, if there are more than `limit`.
template <typename T>
bool list_changes(const Values<T>& before, const Values<T>& after, std::size_t limit,
                  Scratch& scratch) {
  scratch.all_changes.clear();
  for (std::size_t at = 0; at < before.bytes.size(); at += kBlockBytes) {
    const std::size_t bytes = std::min(kBlockBytes, before.bytes.size() - at);
    find_changes(sizeof(T), before.bytes.subspan(at, bytes), after.bytes.subspan(at, bytes),
                 scratch.positions);
    for (const std::uint32_t in_block : scratch.positions) {
      const auto position = static_cast<std::uint32_t>(at / sizeof(T)) + in_block;
      const auto up = static_cast<T>(after[position] - before[position]);
      const auto down = static_cast<T>(-up);
      scratch.all_changes.push_back({position, down < up,
                                     static_cast<std::int16_t>(before.exponent(position)),
                                     std::min(up, down)});
    }
    if (scratch.all_changes.size() > limit) return false;
  }
  return true;
}

template <typename T>
Bytes encode_values(const Values<T>& before, const Values<T>& after) {
  Scratch& scratch = this_threads_scratch();
  const auto whole = [&] { return Bytes(after.bytes.begin(), after.bytes.end()); };
  // Past that, coding takes over thirty times as long as copying, and seldom halves the size.
  if (!list_changes(before, after, before.size() / 4 * 3, scratch)) return whole();
  if (scratch.all_changes.empty()) return {};

  scratch.code.resize(limits::kPieceBytes + BitWriter::kSlackBytes);
  BitWriter out(scratch.code);
  const Cuts cuts = put_cuts(out, before, scratch);
  find_bands(sizeof(T), before.bytes, cuts, scratch.bands);
  for (std::vector<Change>& changes : scratch.changes) changes.clear();
  for (const Change& change : scratch.all_changes) {
    const auto least = static_cast<std::uint64_t>(change.exponent) << before.mantissa_bits;
    const auto band = std::ranges::count_if(cuts, [&](std::uint64_t cut) { return least >= cut; });
    scratch.changes[static_cast<std::size_t>(band)].push_back(change);
  }
  for (std::size_t band = 0; band < kBands; ++band) put_band(out, before, band, scratch);
  if (out.size() >= after.bytes.size()) return whole();
  return {scratch.code.data(), scratch.code.data() + out.size()};
}

template <typename T>
void decode_values(const Values<T>& before, std::span<const std::byte> code, std::byte* after) {
  Scratch& scratch = this_threads_scratch();
  BitReader in(code);
  find_bands(sizeof(T), before.bytes, get_cuts(in, before), scratch.bands);
  for (std::size_t band = 0; band < kBands; ++band) get_band(in, before, band, scratch);
  in.expect_end();
  for (const std::vector<Change>& changes : scratch.changes) {
    for (const auto& [position, is_down, exponent, steps] : changes) {
      const std::uint64_t sign = -static_cast<std::uint64_t>(is_down);  // A branch would miss.
      const auto value = static_cast<T>(before[position] + ((steps ^ sign) - sign));
      std::memcpy(after + position * sizeof(T), &value, sizeof value);
    }
  }
}

// Calls `body` with a zero as wide as a value. Packed values go by the byte, complex ones by
// halves.
template <typename Body>
auto with_width_of(DType dtype, Body body) {
  const int bits = dtype == DType::c64 ? 32 : bits_of(dtype);
  if (bits <= 8) return body(std::uint8_t{});
  if (bits == 16) return body(std::uint16_t{});
  if (bits == 32) return body(std::uint32_t{});
  return body(std::uint64_t{});
}

}  // namespace

Bytes encode(DType dtype, std::span<const std::byte> before, std::span<const std::byte> after) {
  return with_width_of(
      dtype, [&]<typename T>(T) { return encode_values<T>({dtype, before}, {dtype, after}); });
}

void decode(DType dtype, std::span<const std::byte> code, std::span<std::byte> values) {
  if (code.size() > values.size()) fail(Code::corrupt, "the code is longer than its values");
  if (code.size() == values.size()) {
    std::ranges::copy(code, values.begin());
  } else if (!code.empty()) {
    with_width_of(dtype,
                  [&]<typename T>(T) { decode_values<T>({dtype, values}, code, values.data()); });
  }
}

}  // namespace rollcast::delta
