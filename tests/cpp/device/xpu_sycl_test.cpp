// Rollcast's memory is in torch's context, whichever SYCL runtimes a process has, or else it says
// so.
#include <dlfcn.h>

#include <filesystem>

#include "base/shared_library.h"
#include "device/sharing.h"
#include "device/xpu/gpu.h"
#include "expect_error.h"
#include "tested_device.h"

namespace rollcast::xpu {
namespace {

namespace fs = std::filesystem;

// Does what torch does: loads SYCL, and allocates in the default context. It never frees.
std::span<const std::byte> tensor_of_torch_on(const fs::path& sycl) {
  using Objects = std::vector<SyclObject>;
  const SharedLibrary library(sycl, "SYCL");
  Objects (*platforms)() = nullptr;
  SyclObject (*default_context)(const SyclObject&) = nullptr;
  ze_context_handle_t (*native)(const SyclObject&) = nullptr;
  library.load("_ZN4sycl3_V18platform13get_platformsEv", platforms);
  library.load("_ZNK4sycl3_V18platform30ext_oneapi_get_default_contextEv", default_context);
  library.load("_ZNK4sycl3_V17context9getNativeEv", native);
  ze_context_handle_t context = native(default_context(platforms().back()));
  const ze_device_mem_alloc_desc_t plain{.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
  void* address = nullptr;
  check(ze().zeMemAllocDevice(context, &plain, 8, 0, list_gpus(nullptr).at(0).device, &address),
        "allocate");
  return {static_cast<std::byte*>(address), 8};
}

// A library stays loaded, so each case runs in a new process, which finds only the loader.
class XpuContext : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS(is_on_double() && tested_kind() == "xpu"); }

  // `body` is given the folder of the doubles.
  static void in_a_new_process(void (*body)(const fs::path&)) {
    Dl_info loader{};
    ASSERT_NE(::dladdr(reinterpret_cast<void*>(ze().zeInit), &loader), 0);
    const fs::path doubles = fs::canonical(loader.dli_fname).parent_path();
    const ScopedVariable path("LD_LIBRARY_PATH", doubles / "without_sycl");
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(exit_after(body, doubles), testing::ExitedWithCode(0), "");
  }

  static void expect_to_share(Device& device) {
    const ExportedMemory shared = device.sharing()->allocate_for(0, 8);
    EXPECT_NO_THROW(downloaded(*tested_device(), {shared.buffer.get(), 8}));
  }

  static void expect_to_refuse(Device& device, std::span<const std::byte> tensor,
                               const char* file) {
    EXPECT_THAT([&] { device.sharing()->allocate_for(0, 8); }, Fails(Code::unsupported, file));
    EXPECT_THAT([&] { downloaded(device, tensor); }, Fails(Code::unsupported, file));
    EXPECT_NO_THROW(downloaded(device, {device.allocate(8).get(), 8}));
  }

 private:
  static void exit_after(void (*body)(const fs::path&), const fs::path& doubles) {
    body(doubles);
    EXPECT_THAT(simulator::take_violations(), testing::IsEmpty());
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    ::_exit(result.Failed() ? 1 : 0);
  }
};

TEST_F(XpuContext, UnderTorchItIsTorchsAndOneCclWorksInIt) {
  in_a_new_process([](const fs::path& doubles) {
    const auto tensor = tensor_of_torch_on(doubles / "libsycl.so.9");
    const SharedLibrary ccl(doubles / "libccl.so.2", "oneCCL");
    const auto device = tested_device();
    EXPECT_NO_THROW(downloaded(*device, tensor));
    expect_to_share(*device);
    EXPECT_TRUE(device->collective());
    EXPECT_EQ(simulator::total("context"), 1);
  });
}

TEST_F(XpuContext, AnOlderTorchsIsUsedButNotWithANewerOneCcl) {
  in_a_new_process([](const fs::path& doubles) {
    const auto tensor = tensor_of_torch_on(doubles / "libsycl.so.8");
    const auto device = tested_device();
    EXPECT_NO_THROW(downloaded(*device, tensor));
    EXPECT_NE(tested_device(1)->key(), device->key());
    expect_to_share(*device);
    const SharedLibrary ccl(doubles / "libccl.so.2", "oneCCL");
    EXPECT_THAT([&] { device->collective(); }, Fails(Code::unsupported, "libsycl.so.9"));
  });
}

TEST_F(XpuContext, WithoutSyclItIsOurOwnUntilTorchComes) {
  in_a_new_process([](const fs::path& doubles) {
    const auto device = tested_device();
    EXPECT_EQ(simulator::total("context"), 0);
    expect_to_share(*device);
    EXPECT_THAT([&] { device->collective(); }, Fails(Code::unsupported, "not installed"));
    const auto tensor = tensor_of_torch_on(doubles / "libsycl.so.9");
    expect_to_refuse(*device, tensor, "libsycl.so.9");
    EXPECT_NO_THROW(downloaded(*tested_device(), tensor));
  });
}

TEST_F(XpuContext, ASyclOfAnUnknownReleaseIsNotCalled) {
  in_a_new_process([](const fs::path& doubles) {
    const auto tensor = tensor_of_torch_on(doubles / "libsycl.so.99");
    expect_to_refuse(*tested_device(), tensor, "libsycl.so.99");
  });
}

// This one needs no GPU, so it also checks our idea of SYCL's layouts against a real runtime, when
// one with an OpenCL device is on the library path.
TEST(SyclRuntime, ListsDevicesAndMakesAnInOrderQueueInTheDefaultContext) {
  const SyclRuntime* runtime = find_sycl();
  const auto devices =
      runtime ? sycl_devices(*runtime, SyclBackend::opencl) : std::vector<SyclDevice>();
  SKIP_UNLESS(!devices.empty());
  const SyclDevice& device = devices.back();
  EXPECT_NE(device.native, nullptr);
  EXPECT_NE(device.default_context().native, nullptr);
  EXPECT_EQ(device.default_context().native,
            sycl_devices(*runtime, SyclBackend::opencl).back().default_context().native);
  SyclQueue queue(device);
  queue.wait("wait");
  bool (*is_in_order)(const void*) = nullptr;
  SharedLibrary(other_sycl_than(nullptr), "SYCL")
      .load("_ZNK4sycl3_V15queue11is_in_orderEv", is_in_order);
  EXPECT_TRUE(is_in_order(queue.get()));
}

}  // namespace
}  // namespace rollcast::xpu
