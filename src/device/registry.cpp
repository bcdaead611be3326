// The list of device kinds. Adding one takes a folder and a row here.
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"
#include "device/cpu/cpu_device.h"
#include "rollcast/device.h"

namespace rollcast {
namespace {

struct Entry {
  std::string_view name;
  std::shared_ptr<Device> (*open)(int local_rank);  // Null where this build has no support.
};

// In the order of DeviceKind.
constexpr std::array<Entry, 4> kRegistry = {{
    {"cpu", open_cpu_device},
    {"cuda", nullptr},
    {"xpu", nullptr},
    {"npu", nullptr},
}};

int local_rank_in(std::string_view name) {
  const std::size_t colon = name.find(':');
  if (colon == std::string_view::npos) return 0;
  int rank = -1;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + colon + 1, end, rank).ptr != end || rank < 0) {
    fail(Code::invalid_argument, "device {}: expected a local rank after the colon", quote(name));
  }
  return rank;
}

}  // namespace

std::string_view name_of(DeviceKind kind) {
  return kRegistry.at(static_cast<std::size_t>(kind)).name;
}

std::shared_ptr<Device> open_device(std::string_view name) {
  for (const Entry& entry : kRegistry) {
    if (entry.name != name.substr(0, name.find(':'))) continue;
    if (entry.open == nullptr) {
      fail(Code::unsupported, "this build of Rollcast does not support {} devices; use 'cpu'",
           entry.name);
    }
    return entry.open(local_rank_in(name));
  }
  fail(Code::invalid_argument, "unknown device {}; expected cpu, cuda, xpu or npu", quote(name));
}

}  // namespace rollcast
