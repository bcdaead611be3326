#include <unistd.h>

#include <array>

#include "expect_error.h"
#include "tested_device.h"

namespace rollcast {
namespace {

TEST(Registry, ACpuKeyNamesTheHostAndTheLocalRank) {
  std::array<char, 256> host{};
  ASSERT_EQ(::gethostname(host.data(), host.size()), 0);
  EXPECT_EQ(open_device("cpu")->key(), "CPU-" + std::string(host.data()) + "-0");
  EXPECT_EQ(open_device("cpu:12")->key(), "CPU-" + std::string(host.data()) + "-12");
}

TEST(Registry, SaysWhyADeviceCannotBeOpened) {
  EXPECT_THAT([] { open_device("tpu"); }, Fails(Code::invalid_argument, "unknown device 'tpu'"));
  for (const char* name : {"cpu:", "cpu:-1", "cpu:1x", "cpu:99999999999"}) {
    EXPECT_THAT([&] { open_device(name); }, Fails(Code::invalid_argument, "local rank"));
  }
}

TEST(Registry, AnAbsentDriverIsNamedAndTheCpuIsTheDefault) {
  for (const DeviceSurvey& survey : survey_devices()) {
    if (survey.kind == DeviceKind::cpu) continue;
    SKIP_UNLESS(survey.problem.find("installed") != std::string::npos);
    const std::string name = std::string(name_of(survey.kind)) + ":1";
    EXPECT_THAT([&] { open_device(name); },
                Fails(Code::unsupported, name + "': " + survey.problem));
  }
  EXPECT_EQ(open_device("auto:3")->key(), open_device("cpu:3")->key());
  const ScopedVariable chosen("ROLLCAST_DEVICE", "tpu");
  EXPECT_THAT([] { open_device("auto"); },
              Fails(Code::invalid_argument, "ROLLCAST_DEVICE: unknown"));
}

}  // namespace
}  // namespace rollcast
