#include "device/npu/npu_key.h"

#include <array>
#include <atomic>
#include <numeric>

#include "base/environment.h"
#include "base/own_address.h"
#include "device/kind.h"
#include "device/npu/chip_search.h"
#include "device/npu/npu_smi.h"

namespace rollcast::npu {
namespace {

// By logic id, one more than the chip's number, or 0. With no lock, a fork cannot inherit one held.
std::array<std::atomic<std::int64_t>, limits::kNpusPerHost> remembered;

std::atomic<std::int64_t>* memory_of(int logic_id) {
  const auto at = static_cast<std::size_t>(logic_id);
  return at < remembered.size() ? &remembered[at] : nullptr;
}

std::vector<int> visible_logic_ids() {
  const auto count = static_cast<std::size_t>(count_npu_devices());
  std::vector<int> ids = leading_numbers(variable("ASCEND_RT_VISIBLE_DEVICES").value_or(""));
  const bool is_masked = ids.size() >= count;
  ids.resize(count);
  if (!is_masked) std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

std::int64_t chip_number(const Context& context) {
  SoughtChip sought{context.host_pid(), visible_logic_ids(),
                    static_cast<std::size_t>(context.index())};
  const int own = sought.logic_ids.at(sought.index);
  for (const int id : sought.logic_ids) {
    const std::int64_t known = memory_of(id) != nullptr ? *memory_of(id) - 1 : -1;
    if (known >= 0 && id == own) return known;
    if (known >= 0) sought.taken.push_back(known);
  }
  const std::int64_t number = find_chip_number(sought);
  if (auto* memory = memory_of(own)) *memory = number + 1;
  return number;
}

// A worker must come to the same, and knows nothing of the job.
std::string host_address() {
  if (auto address = default_route_address()) return *address;
  return hostname_address().value_or(any_own_address());
}

}  // namespace

std::string key_of(const Context& context) {
  return identifying([&] {
    static const std::string host = host_address();
    return fmt::format("NPU-{}-{}", host, chip_number(context));
  });
}

}  // namespace rollcast::npu
