#include <unistd.h>

#include <array>
#include <numeric>

#include "expect_error.h"
#include "rollcast/device.h"

namespace rollcast {
namespace {

TEST(Registry, ACpuKeyNamesTheHostAndTheLocalRank) {
  std::array<char, 256> host{};
  ASSERT_EQ(::gethostname(host.data(), host.size()), 0);
  EXPECT_EQ(open_device("cpu")->key(), "CPU-" + std::string(host.data()) + "-0");
  EXPECT_EQ(open_device("cpu:12")->key(), "CPU-" + std::string(host.data()) + "-12");
}

TEST(Registry, SaysWhyADeviceCannotBeOpened) {
  EXPECT_THAT([] { open_device("cuda:1"); }, Fails(Code::unsupported, "cuda"));
  EXPECT_THAT([] { open_device("tpu"); }, Fails(Code::invalid_argument, "unknown device 'tpu'"));
  for (const char* name : {"cpu:", "cpu:-1", "cpu:1x", "cpu:99999999999"}) {
    EXPECT_THAT([&] { open_device(name); }, Fails(Code::invalid_argument, "local rank"));
  }
}

TEST(CpuDevice, UploadsEveryByteAndNoMore) {
  const auto device = open_device("cpu");
  std::vector<std::uint32_t> words(1'500'001);
  std::iota(words.begin(), words.end(), 1U);
  const auto bytes = std::as_bytes(std::span(words));
  const Buffer buffer = device->allocate(bytes.size() + 2);
  device->upload(std::array{Upload{buffer.get() + 1, bytes}});
  EXPECT_TRUE(std::equal(bytes.begin(), bytes.end(), buffer.get() + 1));
  EXPECT_EQ(buffer.get()[0], std::byte{0});
  EXPECT_EQ(buffer.get()[bytes.size() + 1], std::byte{0});
}

}  // namespace
}  // namespace rollcast
