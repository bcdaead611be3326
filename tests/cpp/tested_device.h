// The kind of device that this run of the tests is on: ROLLCAST_TEST_DEVICE, by default the CPU.
// ROLLCAST_TEST_DOUBLE=1 says that its driver is a double. Those are audited after every test.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "base/environment.h"
#include "rollcast/device.h"
#include "simulator/simulator.h"

namespace rollcast {

inline std::string tested_kind() { return variable("ROLLCAST_TEST_DEVICE").value_or("cpu"); }
inline bool is_on_accelerator() { return tested_kind() != "cpu"; }
inline bool is_on_double() { return variable("ROLLCAST_TEST_DOUBLE").has_value(); }
inline bool is_on_hardware() { return is_on_accelerator() && !is_on_double(); }

// On hardware, ranks share the devices that there are.
inline std::shared_ptr<Device> tested_device(int rank = 0) {
  for (const DeviceSurvey& survey :
       is_on_hardware() ? survey_devices() : std::vector<DeviceSurvey>()) {
    if (name_of(survey.kind) != tested_kind()) continue;
    rank %= std::max(static_cast<int>(survey.devices.size()), 1);
  }
  return open_device(tested_kind() + ":" + std::to_string(rank));
}

inline std::vector<std::byte> downloaded(Device& device, std::span<const std::byte> memory) {
  std::vector<std::byte> bytes(memory.size());
  device.copy(Direction::to_host, {{{bytes.data(), memory}}});
  return bytes;
}

// Sets a variable for as long as it lives. Only while no other thread reads any.
class ScopedVariable {
 public:
  // NOLINTBEGIN(concurrency-mt-unsafe)
  ScopedVariable(const char* name, const std::string& value) : name_(name), old_(variable(name)) {
    ::setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }
  // NOLINTEND(concurrency-mt-unsafe)

 private:
  const char* name_;
  std::optional<std::string> old_;
};

}  // namespace rollcast

#define SKIP_UNLESS(condition) \
  if (!(condition)) GTEST_SKIP() << "it needs " #condition
