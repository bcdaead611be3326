// Element types: every one that the safetensors format has.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rollcast {

// The values travel in manifests: append, never renumber.
enum class DType : std::uint8_t {
  boolean,
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  u64,
  i64,
  f16,
  bf16,
  f32,
  f64,
  c64,
  f8_e4m3,
  f8_e5m2,
  f8_e8m0,
  f8_e4m3_fnuz,
  f8_e5m2_fnuz,
  f6_e2m3,
  f6_e3m2,
  f4,
};
inline constexpr int kDTypeCount = static_cast<int>(DType::f4) + 1;

// Bits and not bytes, because f4 and f6 are packed.
int bits_of(DType dtype);

// Names are those of safetensors: "BF16", "F8_E4M3".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace rollcast
