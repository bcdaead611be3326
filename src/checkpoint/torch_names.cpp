#include "checkpoint/torch_names.h"

#include <algorithm>
#include <array>

namespace rollcast {
namespace {

constexpr std::string_view kPrefix = "torch.";

// In the order of the enumeration, up to the packed types.
constexpr std::array<std::string_view, static_cast<std::size_t>(DType::f6_e2m3)> kNames = {
    "bool",           "uint8",           "int8",           "uint16",
    "int16",          "uint32",          "int32",          "uint64",
    "int64",          "float16",         "bfloat16",       "float32",
    "float64",        "complex64",       "float8_e4m3fn",  "float8_e5m2",
    "float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz"};

}  // namespace

std::optional<std::string> torch_name_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= kNames.size()) return std::nullopt;
  return std::string(kPrefix).append(kNames[index]);
}

std::optional<DType> dtype_from_torch(std::string_view name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  const auto* found = std::ranges::find(kNames, name.substr(kPrefix.size()));
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

}  // namespace rollcast
