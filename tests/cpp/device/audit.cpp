// After each test, the doubles must report nothing leaked and nothing done out of order.
#include <gmock/gmock.h>

#include "process.h"
#include "tested_device.h"

namespace rollcast {
namespace {

class Audit : public testing::EmptyTestEventListener {
 public:
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    // What was left behind on a collective that cannot abort goes when that times out.
    eventually([] {
      simulator::time_out_collectives();
      return simulator::leaks().empty();
    });
    EXPECT_THAT(simulator::leaks(), testing::IsEmpty());
    EXPECT_THAT(simulator::take_violations(), testing::IsEmpty());
    simulator::reset();
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const bool is_installed = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new Audit);
  return true;
}();

}  // namespace
}  // namespace rollcast
