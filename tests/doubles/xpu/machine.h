// What the doubles of Level Zero, SYCL and oneCCL have in common.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "device/xpu/abi.h"
#include "simulator/simulator.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the vendor's.
struct _ze_driver_handle_t {};
struct _ze_context_handle_t {};
struct _ze_device_handle_t {
  int physical;
};
// NOLINTEND(bugprone-reserved-identifier)

namespace rollcast::xpu_double {

// XPU_DOUBLE lists how this machine differs from the usual one:
//   integrated   device 0 is part of the processor
//   no-uuid, no-pinning, no-sysman
//   blind        sysman says that all memory is free
//   ccl-on-cpu   oneCCL's plug-in for GPUs does not load
bool machine_has(std::string_view trait);

ze_device_uuid_t uuid_of(int physical);

// Null for the host's memory.
ze_context_handle_t context_of(const void* address);

inline ze_result_t status(bool is_good, ze_result_t otherwise = ZE_RESULT_ERROR_INVALID_ARGUMENT) {
  return is_good ? ZE_RESULT_SUCCESS : otherwise;
}

// Notes a violation unless the rule is kept.
inline bool rule(bool is_kept, const char* violation) {
  if (!is_kept) simulator::violate(violation);
  return is_kept;
}

// Answers either of the two calls by which Level Zero lists things.
template <typename Item>
ze_result_t give(const std::vector<Item>& items, std::uint32_t* count, Item* out) {
  if (*count == 0 || *count > items.size()) *count = static_cast<std::uint32_t>(items.size());
  if (out == nullptr) return ZE_RESULT_SUCCESS;
  if constexpr (requires { out->stype; }) {
    if (out->stype != items.at(0).stype) return ZE_RESULT_ERROR_INVALID_ARGUMENT;
  }
  for (std::uint32_t i = 0; i < *count; ++i) out[i] = items[i];
  return ZE_RESULT_SUCCESS;
}

}  // namespace rollcast::xpu_double
