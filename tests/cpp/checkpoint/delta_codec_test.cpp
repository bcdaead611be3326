#include <hwy/targets.h>

#include <random>

#include "checkpoint/delta/bits.h"
#include "checkpoint/delta/codec.h"
#include "checkpoint/delta/piece.h"
#include "expect_error.h"

namespace rollcast::delta {
namespace {

using Random = std::mt19937_64;

std::size_t value_bytes(DType dtype) { return static_cast<std::size_t>(bits_of(dtype) + 7) / 8; }

Bytes noise(std::size_t size, Random& random) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

// Moves one value in `rarity` by up to `step_bits` bits' worth of steps, either way.
Bytes stepped(Bytes values, std::size_t width, std::size_t rarity, int step_bits, Random& random) {
  for (std::size_t at = 0; at < values.size(); at += width) {
    if (random() % rarity != 0) continue;
    std::uint64_t value = 0;
    std::memcpy(&value, &values[at], width);
    const std::uint64_t steps = 1 + low_bits(random(), step_bits);
    value += random() % 2 == 0 ? steps : -steps;
    std::memcpy(&values[at], &value, width);
  }
  return values;
}

Bytes decoded(DType dtype, const Bytes& code, Bytes values) {
  decode(dtype, code, values);
  return values;
}

class DeltaCodec : public testing::Test {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  Random random{9};
};

TEST_F(DeltaCodec, AnyBitsOfAnyTypeComeBackAndEveryProcessorWritesTheSameCode) {
  const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  int coded = 0;
  for (int round = 0; round < 1500; ++round) {
    const auto dtype = static_cast<DType>(round % kDTypeCount);
    const std::size_t width = value_bytes(dtype);
    const std::size_t count = random() % (round % 50 == 0 ? 40'000 : 600);
    const Bytes before = round % 7 == 0 ? Bytes(count * width) : noise(count * width, random);
    const std::size_t rarity = std::size_t{1} << random() % 10;
    const Bytes after = stepped(before, width, rarity, static_cast<int>(random() % 64), random);
    const Bytes code = encode(dtype, before, after);
    ASSERT_EQ(code.empty(), before == after);
    ASSERT_LE(code.size(), after.size());
    coded += !code.empty() && code.size() < after.size() ? 1 : 0;
    for (const std::int64_t target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      ASSERT_EQ(encode(dtype, before, after), code) << round << hwy::TargetName(target);
      ASSERT_EQ(decoded(dtype, code, before), after) << round << hwy::TargetName(target);
    }
  }
  EXPECT_GT(coded, 900);
}

TEST_F(DeltaCodec, EveryValueThatBfloat16HasCanBecomeANanOrEitherZero) {
  std::vector<std::uint16_t> before(limits::kPieceBytes / 2);
  for (std::size_t i = 0; i < before.size(); ++i) before[i] = static_cast<std::uint16_t>(i / 8);
  std::vector<std::uint16_t> after = before;
  for (std::size_t i = 0; i < after.size(); i += 8) {
    after[i + 1] = 0x7fc1;
    after[i + 4] = 0x8000;
    after[i + 7] = 0;
  }
  const auto values = std::as_writable_bytes(std::span(before));
  const Bytes code = encode(DType::bf16, values, std::as_bytes(std::span(after)));
  EXPECT_LT(code.size(), values.size());
  decode(DType::bf16, code, values);
  EXPECT_EQ(before, after);
}

TEST_F(DeltaCodec, TheLongestStepAndTheLongestGapAreCoded) {
  for (const DType dtype : {DType::u8, DType::f16, DType::f32, DType::i64, DType::f64}) {
    const Bytes before(limits::kPieceBytes);
    Bytes after = stepped(Bytes(8192), value_bytes(dtype), 1, 0, random);
    after.resize(before.size());
    after.back() = std::byte{0x80};
    const Bytes code = encode(dtype, before, after);
    EXPECT_LT(code.size(), 16'384U);
    EXPECT_EQ(decoded(dtype, code, before), after);
  }
}

TEST_F(DeltaCodec, WhatChangedTooMuchIsCarriedWhole) {
  const Bytes before = noise(4096, random);
  const Bytes after = noise(4096, random);
  EXPECT_EQ(encode(DType::bf16, before, after), after);
  const Bytes most = stepped(before, 1, 1, 8, random);
  EXPECT_EQ(encode(DType::u8, before, most), most);
}

TEST_F(DeltaCodec, AStepOfAnOptimizerCostsUnderEightBitsForEachChange) {
  std::normal_distribution<float> normal;
  const auto rounded = [](float value) {
    return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(value) + 0x8000) >> 16);
  };
  std::vector<std::uint16_t> before;
  std::vector<std::uint16_t> after;
  std::size_t changes = 0;
  while (before.size() < limits::kPieceBytes / 2) {
    const float master = 0.02F * normal(random);
    before.push_back(rounded(master));
    after.push_back(rounded(master + 2.3e-7F * normal(random)));
    changes += before.back() != after.back() ? 1 : 0;
  }
  const auto size_as = [&](DType dtype) {
    return encode(dtype, std::as_bytes(std::span(before)), std::as_bytes(std::span(after))).size();
  };
  EXPECT_LT(size_as(DType::bf16), changes);
  EXPECT_GT(size_as(DType::u16), changes);  // The exponents are what it gains by.
}

TEST_F(DeltaCodec, ADamagedCodeIsRefusedWithTheValuesUntouchedOrFailsItsSeal) {
  const Bytes before = noise(4000, random);
  const Bytes after = stepped(before, 2, 20, 2, random);
  const Piece piece = make_piece(DType::bf16, before, after);
  std::vector<Bytes> damaged;
  for (std::size_t bit = 0; bit < 8 * piece.code.size(); ++bit) {
    damaged.emplace_back(piece.code)[bit / 8] ^= std::byte{1} << bit % 8;
  }
  for (std::size_t size = 0; size <= before.size() + 1; size += size < 400 ? 1 : 277) {
    if (size != piece.code.size()) damaged.emplace_back(piece.code).resize(size);
  }
  std::size_t harmless = 0;
  for (const Bytes& code : damaged) {
    Bytes values = before;
    try {
      decode(DType::bf16, code, values);
    } catch (const Error&) {
      ASSERT_EQ(values, before);
    }
    if (values == after) {  // The bit of a parameter can make no difference.
      ++harmless;
      continue;
    }
    values = before;
    ASSERT_THAT([&] { apply_piece(DType::bf16, piece.seal, code, values); },
                Fails(Code::corrupt, "the delta is damaged"));
  }
  EXPECT_LT(harmless, 20U);
}

TEST_F(DeltaCodec, APieceFitsOnlyItsBaseAndOnlyOnce) {
  const Bytes first = noise(4000, random);
  const Bytes second = stepped(first, 2, 20, 2, random);
  const Bytes third = stepped(second, 2, 20, 2, random);
  Bytes values = first;
  const auto applying = [&](const Bytes& before, const Bytes& after) {
    return [&values, piece = make_piece(DType::bf16, before, after)] {
      apply_piece(DType::bf16, piece.seal, piece.code, values);
    };
  };
  EXPECT_THAT(applying(second, third), Fails(Code::shape_mismatch, "made from other values"));
  EXPECT_EQ(values, first);
  applying(first, second)();
  EXPECT_THAT(applying(first, second), Fails(Code::shape_mismatch, "already applied"));
  applying(second, second)();
  EXPECT_EQ(values, second);
}

}  // namespace
}  // namespace rollcast::delta
