#include <fmt/ranges.h>

#include "expect_error.h"
#include "transport/address.h"
#include "transport/rdma_devices.h"

namespace rollcast::transport {
namespace {

TEST(HostPort, ReadsEveryWayOfWritingOne) {
  for (const auto& [text, expected] : {std::pair{"host", "host:7"},
                                       {"host:1", "host:1"},
                                       {"::1", "[::1]:7"},
                                       {"[::1]", "[::1]:7"},
                                       {"[::1]:2", "[::1]:2"}}) {
    EXPECT_EQ(HostPort::parse(text, 7).text(), expected);
  }
  for (const char* text : {"host:", "host:x", "host:65536", "host:-1"}) {
    EXPECT_THAT([&] { HostPort::parse(text, 7); }, Fails(Code::invalid_argument, "bad port"));
  }
}

std::vector<RdmaDevice> four_devices() { return {{"efa_0"}, {"mlx5_1"}, {"mlx5_10"}, {"mlx5_2"}}; }

TEST(RdmaDevices, AreSelectedAsNcclSelectsThem) {
  for (const auto& [list, expected] : {std::pair{"", "efa_0 mlx5_1 mlx5_10 mlx5_2"},
                                       {"mlx5_1", "mlx5_1 mlx5_10"},
                                       {"=mlx5_2:1, mlx5_1:2", "mlx5_1 mlx5_2"},
                                       {"^mlx5", "efa_0"},
                                       {"^=mlx5_1", "efa_0 mlx5_10 mlx5_2"},
                                       {"=mlx5", "efa_0 mlx5_1 mlx5_10 mlx5_2"}}) {
    std::vector<std::string> names;
    for (const RdmaDevice& device : select_rdma_devices(four_devices(), list))
      names.push_back(device.name);
    EXPECT_EQ(fmt::to_string(fmt::join(names, " ")), expected) << list;
  }
}

TEST(RdmaDevices, AreSharedByNeighbouringRanks) {
  const auto devices = four_devices();
  EXPECT_EQ(rdma_device_for(devices, 1, 8).name, "efa_0");
  EXPECT_EQ(rdma_device_for(devices, 2, 8).name, "mlx5_1");
  EXPECT_EQ(rdma_device_for(devices, 1, 2).name, "mlx5_10");
}

}  // namespace
}  // namespace rollcast::transport
