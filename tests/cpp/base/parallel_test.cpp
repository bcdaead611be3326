#include "base/parallel.h"

#include <sched.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <vector>

#include "expect_error.h"
#include "process.h"
#include "rollcast/threads.h"

namespace rollcast {
namespace {

class Parallel : public testing::Test {
 protected:
  void SetUp() override { set_num_threads(4); }
  void TearDown() override { set_num_threads(0); }
};

// Ends with true only if four threads are inside at once.
bool four_threads_meet() {
  std::atomic<int> inside = 0;
  std::atomic<bool> met = true;
  parallel_for(4, [&](std::size_t) {
    ++inside;
    if (!eventually([&] { return inside == 4; })) met = false;
  });
  return met;
}

TEST_F(Parallel, RunsEachItemOnceEvenWhenNestedAndContended) {
  std::vector<std::atomic<int>> runs(400);
  const auto job = [&] {
    for (int round = 0; round < 50; ++round) {
      parallel_for(
          20, [&](std::size_t i) { parallel_for(20, [&](std::size_t j) { ++runs[i * 20 + j]; }); });
    }
  };
  std::jthread other(job);
  job();
  other.join();
  for (const auto& count : runs) ASSERT_EQ(count, 100);
}

TEST_F(Parallel, RethrowsAndWorksAfterwards) {
  const auto fail_at_7 = [](std::size_t i) {
    if (i == 7) throw Error(Code::corrupt, "item 7");
  };
  EXPECT_THAT([&] { parallel_for(100, fail_at_7); }, Fails(Code::corrupt, "item 7"));
  EXPECT_TRUE(four_threads_meet());
}

TEST_F(Parallel, AForkedChildGetsThreadsOfItsOwn) {
  ASSERT_TRUE(four_threads_meet());
  EXPECT_EQ(Process([] { return four_threads_meet() ? 0 : 1; }).exit_status(), 0);
}

TEST_F(Parallel, HelpersSleepBetweenCalls) {
  ASSERT_TRUE(four_threads_meet());
  EXPECT_TRUE(eventually([] {
    int sleeping = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string status;
      std::getline(std::ifstream(task.path() / "stat"), status);
      if (status.find("(rollcast) R") != std::string::npos) return false;
      if (status.find("(rollcast) S") != std::string::npos) ++sleeping;
    }
    return sleeping >= 3;
  }));
}

TEST_F(Parallel, TheDefaultFollowsAffinity) {
  Process pinned([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    sched_setaffinity(0, sizeof one, &one);
    set_num_threads(0);
    return get_num_threads();
  });
  EXPECT_EQ(pinned.exit_status(), 1);
  EXPECT_THAT([] { set_num_threads(-1); }, Fails(Code::invalid_argument, "got -1"));
}

}  // namespace
}  // namespace rollcast
