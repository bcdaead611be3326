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

// Chips' numbers by logic id. With no lock, a fork cannot inherit one held.
class ChipNumbers {
 public:
  std::optional<std::int64_t> of(int logic_id) const {
    const auto at = static_cast<std::size_t>(logic_id);
    if (at >= plus_one_.size() || plus_one_[at] == 0) return std::nullopt;
    return plus_one_[at] - 1;
  }

  void set(int logic_id, std::int64_t number) {
    const auto at = static_cast<std::size_t>(logic_id);
    if (at < plus_one_.size()) plus_one_[at] = number + 1;
  }

 private:
  std::array<std::atomic<std::int64_t>, limits::kNpusPerHost> plus_one_{};
};

constinit ChipNumbers identified;  // Of devices that are open.
constinit ChipNumbers mapped;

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
    const auto known = identified.of(id);
    if (known && id == own) return *known;
    if (known) sought.taken.push_back(*known);
  }
  const std::int64_t number = find_chip_number(sought);
  identified.set(own, number);
  return number;
}

// A worker must come to the same, and knows nothing of the job.
std::string host_address() {
  if (auto address = default_route_address()) return *address;
  return hostname_address().value_or(any_own_address());
}

std::string key_with(std::int64_t chip_number) {
  static const std::string host = host_address();
  return fmt::format("NPU-{}-{}", host, chip_number);
}

}  // namespace

std::string key_of(const Context& context) {
  return identifying([&] { return key_with(chip_number(context)); });
}

}  // namespace rollcast::npu

namespace rollcast {

std::optional<std::string> expected_npu_key(int index) {
  using namespace npu;
  const int logic_id = visible_logic_ids().at(static_cast<std::size_t>(index));
  auto number = identified.of(logic_id);
  if (!number) number = mapped.of(logic_id);
  if (!number) number = mapped_chip_number(logic_id);
  if (!number) return std::nullopt;
  mapped.set(logic_id, *number);
  return key_with(*number);
}

}  // namespace rollcast
