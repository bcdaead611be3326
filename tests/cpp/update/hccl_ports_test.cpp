// A job on NPUs whose engine has HCCL's default ports. HCCL reads its variables once, so each case
// runs in a process that is started anew.
#include "device/collective.h"
#include "update/ranks.h"

namespace rollcast {
namespace {

class NpuPorts : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_UNLESS(tested_kind() == "npu" && is_on_double());
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    // An earlier update in this process has set them, and the new process would inherit them.
    ::unsetenv("HCCL_NPU_SOCKET_PORT_RANGE");   // NOLINT(concurrency-mt-unsafe): the only thread.
    ::unsetenv("HCCL_HOST_SOCKET_PORT_RANGE");  // NOLINT(concurrency-mt-unsafe)
  }

  // Prints how rank 0 was delivered to, and the variables afterwards.
  [[noreturn]] static void update_beside_an_engine(std::string_view hosts = "aa") {
    const ScopedVariable engine("HCCL_DOUBLE", "beside-engine");
    const Weights weights(1, layered_model());
    Ranks ranks({"shared_memory"}, hosts);
    ranks.register_shares("step", weights);
    ranks.update("step");
    fmt::print(stderr, "{}, device {}, host {}", ranks.ways[0],
               variable("HCCL_NPU_SOCKET_PORT_RANGE").value_or("unset"),
               variable("HCCL_HOST_SOCKET_PORT_RANGE").value_or("unset"));
    ::_exit(ranks.who_has(weights).find('n') == std::string::npos ? 0 : 1);
  }

  testing::ExitedWithCode has_the_weights{0};
};

TEST_F(NpuPorts, AJobBroadcastsOnPortsThatTheSystemChooses) {
  EXPECT_EXIT(update_beside_an_engine(), has_the_weights, "broadcast3, device auto, host auto");
}

TEST_F(NpuPorts, WhatTheUserHasChosenStands) {
  const ScopedVariable device("HCCL_NPU_SOCKET_PORT_RANGE", "61000-61050");
  const ScopedVariable host("HCCL_HOST_SOCKET_PORT_RANGE", "62000");
  EXPECT_EXIT(update_beside_an_engine(), has_the_weights,
              "broadcast3, device 61000-61050, host 62000");
}

TEST_F(NpuPorts, ABasePortIsNotOverruledByARange) {
  const ScopedVariable base("HCCL_IF_BASE_PORT", "50000");
  EXPECT_EXIT(update_beside_an_engine(), has_the_weights, "broadcast3, device auto, host unset");
}

TEST_F(NpuPorts, ARankAloneSetsNothing) {
  EXPECT_EXIT(update_beside_an_engine("a"), has_the_weights, "direct2, device unset, host unset");
}

TEST_F(NpuPorts, NorDoesAJobWhoseBroadcastsAreTurnedOff) {
  const ScopedVariable off("ROLLCAST_COLLECTIVE", "0");
  EXPECT_EXIT(update_beside_an_engine(), has_the_weights, "direct2, device unset, host unset");
}

TEST_F(NpuPorts, AfterTorchHasStartedHcclTheUpdateGoesOnAndTheWarningSaysWhatToSet) {
  const auto story = [] {
    tested_device()->collective()->new_id();
    update_beside_an_engine();
  };
  EXPECT_EXIT(story(), has_the_weights, "set HCCL_NPU_SOCKET_PORT_RANGE.*direct2");
}

}  // namespace
}  // namespace rollcast
