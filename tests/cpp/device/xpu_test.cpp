// What is particular to Intel's GPUs: numbering, free memory, pins, sharing and oneCCL.
#include <sched.h>

#include <future>

#include "base/shared_memory.h"
#include "device/collective.h"
#include "device/sharing.h"
#include "expect_error.h"
#include "process.h"
#include "tested_device.h"

namespace rollcast {
namespace {

using simulator::Fault;
using testing::ElementsAreArray;

class Xpu : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS(is_on_double() && tested_kind() == "xpu"); }

  static DeviceSurvey survey() {
    return survey_devices().at(static_cast<std::size_t>(DeviceKind::xpu));
  }

  static std::unique_ptr<Communicator> join_alone(Device& device) {
    return device.collective()->join({device.collective()->new_id(), 0, 1, 0}, {});
  }

  // For a forked process. As after a trip through a socket, the descriptor has another number, and
  // the old one is gone.
  int import_and_write(const MemoryTicket& ticket) const {
    const MemoryTicket received{ticket.handle, ticket.descriptor.duplicate()};
    for (int fd = 3; fd < 1024; ++fd) {
      if (fd != received.descriptor.get()) ::close(fd);
    }
    const auto device = tested_device();
    device->copy(Direction::to_device,
                 {{{device->sharing()->open(received, bytes.size()).get(), bytes}}});
    return static_cast<int>(simulator::take_violations().size());
  }

  std::vector<std::byte> bytes = std::vector(1000, std::byte{42});
};

TEST_F(Xpu, AKeyKeepsTheZerosThatEndItsUuid) {
  EXPECT_EQ(tested_device(3)->key(), "GPU-86800be2-0000-0000-3300-000000000000");
  const ScopedVariable machine("XPU_DOUBLE", "no-uuid");
  EXPECT_THAT([] { tested_device(3); }, Fails(Code::invalid_argument, "xpu:3"));
}

TEST_F(Xpu, ADeviceThatDoesNotAnswerLeavesTheOthersTheirNumbers) {
  const std::string key = tested_device(3)->key();
  simulator::inject({Fault::identify, 2});
  EXPECT_EQ(tested_device(3)->key(), key);
}

TEST_F(Xpu, AsInTorchAnIntegratedGpuCountsOnlyWhenItIsAlone) {
  const std::array keys = {tested_device(0)->key(), tested_device(1)->key()};
  const ScopedVariable machine("XPU_DOUBLE", "integrated");
  const auto device = tested_device(0);
  EXPECT_EQ(device->key(), keys[1]);
  // oneCCL does count it, and its double objects to a broadcast on the wrong device.
  const Buffer buffer = device->allocate(8);
  join_alone(*device)->broadcast({{{{buffer.get(), 8}, 0}}}, {});
  const ScopedVariable mask("ZE_AFFINITY_MASK", "0");
  EXPECT_EQ(tested_device(0)->key(), keys[0]);
}

TEST_F(Xpu, AsInTorchSyclsSelectorRenumbersDevices) {
  const std::string key = tested_device(5)->key();
  const ScopedVariable some("ONEAPI_DEVICE_SELECTOR", "level_zero:2,5");
  EXPECT_EQ(tested_device(1)->key(), key);
  const ScopedVariable none("ONEAPI_DEVICE_SELECTOR", "opencl:cpu");
  EXPECT_THAT(survey().problem, testing::HasSubstr("16 GPUs, but SYCL shows none"));
  const ScopedVariable mask("ZE_AFFINITY_MASK", "99");
  EXPECT_EQ(survey().problem, "its driver shows no device");
}

TEST_F(Xpu, FreeMemoryIsTheTilesOwnOrElseALowGuess) {
  const std::size_t all = simulator::settings().memory_bytes;
  const Buffer buffer = tested_device(3)->allocate(all / 2);  // Above the driver's usual limit.
  EXPECT_EQ(tested_device(2)->free_bytes(), all);
  EXPECT_EQ(tested_device(3)->free_bytes(), all / 2);
  for (const char* trait : {"no-sysman", "blind"}) {
    const ScopedVariable machine("XPU_DOUBLE", trait);
    EXPECT_EQ(tested_device(3)->free_bytes(), all / 10) << trait;
  }
}

TEST_F(Xpu, ASecondPinCannotEndTheFirst) {
  SharedMemory memory("rollcast-test");
  memory.reserve(1);
  const Pin pin = tested_device(0)->pin(memory.bytes(), true);
  EXPECT_THAT([&] { tested_device(1)->pin(memory.bytes(), true); },
              Fails(Code::unavailable, "overlap"));
  EXPECT_EQ(simulator::alive("pin"), 1);
}

TEST_F(Xpu, WhatTheDriverCannotPinIsNoError) {
  EXPECT_FALSE(tested_device()->pin(bytes, false));
  const ScopedVariable machine("XPU_DOUBLE", "no-pinning");
  EXPECT_FALSE(tested_device()->pin(bytes, true));
}

TEST_F(Xpu, MemoryCrossesProcesses) {
  const auto device = tested_device();
  const ExportedMemory shared = device->sharing()->allocate_for(0, bytes.size());
  EXPECT_EQ(Process([&] { return import_and_write(shared.ticket); }).exit_status(), 0);
  EXPECT_THAT(downloaded(*device, {shared.buffer.get(), bytes.size()}), ElementsAreArray(bytes));
}

TEST_F(Xpu, MemoryCrossesPidNamespaces) {
  constexpr int kNoNamespaces = 77;
  const auto device = tested_device();
  const ExportedMemory shared = device->sharing()->allocate_for(0, bytes.size());
  const int status =
      Process([&] {
        if (::unshare(CLONE_NEWUSER | CLONE_NEWPID) != 0) return kNoNamespaces;
        return Process([&] { return import_and_write(shared.ticket); }).exit_status();
      }).exit_status();
  SKIP_UNLESS(status != kNoNamespaces);
  ASSERT_EQ(status, 0);
  EXPECT_THAT(downloaded(*device, {shared.buffer.get(), bytes.size()}), ElementsAreArray(bytes));
}

TEST_F(Xpu, ATicketWithoutADescriptorOfThisDevicesMemoryIsRefused) {
  const auto device = tested_device();
  EXPECT_THAT([&] { device->sharing()->open({}, 1); }, Fails(Code::unavailable, "descriptor"));
  const ExportedMemory others = tested_device(1)->sharing()->allocate_for(0, 1);
  EXPECT_THAT([&] { device->sharing()->open(others.ticket, 1); },
              Fails(Code::unavailable, "import"));
}

TEST_F(Xpu, EachFailureOfOneCclIsATypedError) {
  const auto device = tested_device();
  const Buffer buffer = device->allocate(8);
  EXPECT_THAT([&] { device->collective()->join({bytes, 0, 1, 0}, {}); },
              Fails(Code::corrupt, "id"));
  simulator::inject({.fault = Fault::join, .times = 1});
  EXPECT_THAT([&] { join_alone(*device); }, Fails(Code::unavailable, "cannot join"));
  simulator::inject({Fault::broadcast});
  EXPECT_THAT([&] { join_alone(*device)->broadcast({{{{buffer.get(), 8}, 0}}}, {}); },
              Fails(Code::unavailable, "broadcast"));
  const ScopedVariable machine("XPU_DOUBLE", "ccl-on-cpu");
  EXPECT_THAT([&] { join_alone(*device); }, Fails(Code::unavailable, "select the device"));
}

TEST_F(Xpu, ACommunicatorWorksOnAnotherThreadAndOutlivesItsDevice) {
  const Buffer buffer = tested_device(1)->allocate(8);
  const auto communicator =
      std::async(std::launch::async, [] { return join_alone(*tested_device(1)); }).get();
  communicator->broadcast({{{{buffer.get(), 8}, 0}}}, {});
  EXPECT_EQ(simulator::total("broadcast"), 1);
}

}  // namespace
}  // namespace rollcast
