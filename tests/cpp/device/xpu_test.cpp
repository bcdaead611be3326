// What is particular to Intel's GPUs: numbering, free memory, pins, handles and oneCCL.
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

  // As after a trip through a socket, the descriptor has another number, and the old one is gone.
  void write_from_another_process(const MemoryTicket& ticket) const {
    Process importer([&] {
      const MemoryTicket received{ticket.handle, ticket.descriptor.duplicate()};
      for (int fd = 3; fd < 1024; ++fd) {
        if (fd != received.descriptor.get()) ::close(fd);
      }
      const auto device = tested_device();
      device->copy(Direction::to_device,
                   {{{device->sharing()->open(received, bytes.size()).get(), bytes}}});
      return static_cast<int>(simulator::take_violations().size());
    });
    EXPECT_EQ(importer.exit_status(), 0);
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

TEST_F(Xpu, MemoryCrossesProcessesWithAnOldDriverAndANewOne) {
  for (const bool is_new : {false, true}) {
    const ScopedVariable machine("XPU_DOUBLE", is_new ? "pidfd" : "");
    const auto device = tested_device();
    const ExportedMemory shared = device->sharing()->allocate_for(0, bytes.size());
    EXPECT_EQ(static_cast<bool>(shared.ticket.descriptor), !is_new);
    write_from_another_process(shared.ticket);
    EXPECT_THAT(downloaded(*device, {shared.buffer.get(), bytes.size()}), ElementsAreArray(bytes));
  }
}

TEST_F(Xpu, ATicketWhoseNumbersMeanSomethingElseHereIsRefused) {
  const auto device = tested_device();
  MemorySharing& sharing = *device->sharing();
  const ExportedMemory old = sharing.allocate_for(0, 1);
  EXPECT_THAT([&] { sharing.open({old.ticket.handle, {}}, 1); },
              Fails(Code::unavailable, "descriptor"));
  EXPECT_THAT([&] { sharing.open({}, 1); }, Fails(Code::unavailable, "not a handle"));
  const ScopedVariable machine("XPU_DOUBLE", "pidfd");
  ExportedMemory recent = sharing.allocate_for(0, 1);
  recent.ticket.handle.back() ^= std::byte{1};
  EXPECT_THAT([&] { sharing.open(recent.ticket, 1); }, Fails(Code::unavailable, "PID namespace"));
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
