#include "rollcast/dtype.h"

#include <array>

namespace rollcast {
namespace {

struct Facts {
  std::string_view name;
  int bits;
};

// In the order of the enumeration.
constexpr std::array<Facts, kDTypeCount> kFacts = {{
    {"BOOL", 8},    {"U8", 8},      {"I8", 8},          {"U16", 16},        {"I16", 16},
    {"U32", 32},    {"I32", 32},    {"U64", 64},        {"I64", 64},        {"F16", 16},
    {"BF16", 16},   {"F32", 32},    {"F64", 64},        {"C64", 64},        {"F8_E4M3", 8},
    {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
    {"F6_E3M2", 6}, {"F4", 4},
}};

}  // namespace

int bits_of(DType dtype) { return kFacts.at(static_cast<std::size_t>(dtype)).bits; }

std::string_view name_of(DType dtype) { return kFacts.at(static_cast<std::size_t>(dtype)).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace rollcast
