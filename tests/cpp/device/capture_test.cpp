// A loader may drop the tensors that it has kept at any time: while the engine's kernels still read
// them, or while the engine captures a graph. The audit after each test finds what goes wrong.
#include "base/shared_memory.h"
#include "device/sharing.h"
#include "process.h"
#include "simulator/engine.h"
#include "tested_device.h"

namespace rollcast {
namespace {

class PipelineBesideAnEngine : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_UNLESS(is_on_double());
    device = tested_device();
  }

  // Kept tensors lie in a slot, or else in a copy.
  Buffer memory_that_a_kernel_reads(bool is_slot) const {
    MemorySharing& sharing = *device->sharing();
    Buffer buffer =
        is_slot ? sharing.allocate_for(sharing.importer_id(), 64).buffer : device->allocate(64);
    simulator::launch_kernel({buffer.get(), 64});
    return buffer;
  }

  std::shared_ptr<Device> device;
};

TEST_F(PipelineBesideAnEngine, FreeingWaitsForKernelsAndGivesTheMemoryBackAtOnce) {
  for (const bool is_slot : {false, true}) {
    memory_that_a_kernel_reads(is_slot).reset();
    EXPECT_EQ(simulator::alive("memory"), 0);
  }
}

TEST_F(PipelineBesideAnEngine, WhatIsFreedDuringACaptureSparesItAndComesBack) {
  for (const bool is_slot : {false, true, false}) {
    Buffer buffer = memory_that_a_kernel_reads(is_slot);
    {
      const simulator::GraphCapture capture(0);
      buffer.reset();
    }
    EXPECT_TRUE(eventually([] { return simulator::alive("memory") == 0; }));
  }
}

TEST_F(PipelineBesideAnEngine, PinsAndStreamsMayEndDuringACapture) {
  SharedMemory memory("rollcast-test");
  memory.reserve(1);
  Pin pin = device->pin(memory.bytes(), true);
  auto stream = device->new_stream();
  const simulator::GraphCapture capture(0);
  pin.reset();
  stream.reset();
  EXPECT_EQ(simulator::alive("pin") + simulator::alive("stream"), 0);
}

}  // namespace
}  // namespace rollcast
