// The list of device kinds. Adding one takes a folder and a row here.
#include <algorithm>
#include <array>
#include <charconv>

#include "base/environment.h"
#include "device/collective.h"
#include "device/kind.h"

namespace rollcast {
namespace {

struct Entry {
  std::string_view name;
  std::string_view key_prefix;
  int (*count)();  // Null for the CPU, whose index is only a local rank.
  std::shared_ptr<Device> (*open)(int index);
  std::optional<std::string> (*expected_key)(int index) = nullptr;  // Where opening has a cost.
  void (*prepare_collectives)() = nullptr;
};

// In the order of DeviceKind.
constexpr std::array<Entry, 4> kRegistry = {{
    {"cpu", "", nullptr, open_cpu_device},
    {"cuda", "GPU-", count_cuda_devices, open_cuda_device},
    {"xpu", "GPU-", count_xpu_devices, open_xpu_device},
    {"npu", "NPU-", count_npu_devices, open_npu_device, expected_npu_key,
     let_the_system_choose_hccl_ports},
}};

int count_or_zero(const Entry& entry) {
  try {
    return entry.count ? entry.count() : 0;
  } catch (const Error&) {
    return 0;
  }
}

int index_in(std::string_view name) {
  const std::size_t colon = name.find(':');
  if (colon == std::string_view::npos) return 0;
  int index = -1;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + colon + 1, end, index).ptr != end || index < 0) {
    fail(Code::invalid_argument, "device {}: expected a local rank after the colon", quote(name));
  }
  return index;
}

const Entry& entry_named(std::string_view kind) {
  for (const Entry& entry : kRegistry) {
    if (entry.name == kind) return entry;
  }
  fail(Code::invalid_argument, "unknown device {}; expected auto, cpu, cuda, xpu or npu",
       quote(kind));
}

const Entry& default_entry() {
  if (const auto chosen = variable("ROLLCAST_DEVICE"); chosen && chosen != "auto") {
    return *within("ROLLCAST_DEVICE", [&] { return &entry_named(*chosen); });
  }
  for (const Entry& entry : kRegistry) {
    if (count_or_zero(entry) > 0) return entry;
  }
  return kRegistry[0];
}

std::shared_ptr<Device> open_at(const Entry& entry, int index) {
  return within(fmt::format("device '{}:{}'", entry.name, index), [&] {
    if (entry.count != nullptr) {
      const int count = entry.count();
      if (index >= count) fail(Code::invalid_argument, "this process sees {} of that kind", count);
    }
    return entry.open(index);
  });
}

std::shared_ptr<Device> open_by_key(std::string_view key) {
  std::vector<std::string> seen;
  for (const Entry& entry : kRegistry) {
    const int count = key.starts_with(entry.key_prefix) ? count_or_zero(entry) : 0;
    for (int index = 0; index < count; ++index) {
      try {
        const auto expected = entry.expected_key ? entry.expected_key(index) : std::nullopt;
        if (expected && *expected != key) {
          seen.push_back(*expected);
          continue;
        }
        auto device = open_at(entry, index);
        if (seen.emplace_back(device->key()) == key) return device;
      } catch (const Error& error) {
        seen.emplace_back(error.what());
      }
    }
  }
  fail(Code::not_found, "this process does not see the device {}; it sees {}", quote(key),
       quote_some(seen));
}

DeviceSurvey survey(DeviceKind kind) {
  const Entry& entry = kRegistry.at(static_cast<std::size_t>(kind));
  DeviceSurvey found{kind, {}, {}};
  const auto noting_failure = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (found.problem.empty()) found.problem = error.what();
    }
  };
  int count = 0;
  noting_failure([&] { count = entry.count ? entry.count() : 1; });
  for (int index = 0; index < count; ++index) {
    noting_failure([&] {
      const auto device = open_at(entry, index);
      found.devices.push_back(
          {fmt::format("{}:{}", entry.name, index), device->key(), device->model()});
    });
  }
  if (count == 0 && found.problem.empty()) found.problem = "its driver shows no device";
  return found;
}

}  // namespace

std::string_view name_of(DeviceKind kind) {
  return kRegistry.at(static_cast<std::size_t>(kind)).name;
}

void prepare_collectives(DeviceKind kind) {
  const Entry& entry = kRegistry.at(static_cast<std::size_t>(kind));
  if (entry.prepare_collectives != nullptr) entry.prepare_collectives();
}

bool is_accelerator_key(std::string_view key) {
  return std::ranges::any_of(kRegistry, [&](const Entry& entry) {
    return entry.count != nullptr && key.starts_with(entry.key_prefix);
  });
}

std::shared_ptr<Device> open_device(std::string_view name) {
  if (is_accelerator_key(name)) return open_by_key(name);
  const std::string_view kind = name.substr(0, name.find(':'));
  return open_at(kind == "auto" ? default_entry() : entry_named(kind), index_in(name));
}

std::vector<DeviceSurvey> survey_devices() {
  std::vector<DeviceSurvey> all;
  all.reserve(kRegistry.size());
  for (std::size_t i = 0; i < kRegistry.size(); ++i) {
    all.push_back(survey(static_cast<DeviceKind>(i)));
  }
  return all;
}

}  // namespace rollcast
