#include "sampling/arithmetic.h"

#include "sampling/philox.h"
#include "sampling/scale.h"
#include "sampling/support.h"

namespace rollcast::sampling {
namespace {

using testing::ElementsAre;

// The known answers that Philox's authors publish with Random123.
TEST(Arithmetic, PhiloxGivesThePublishedAnswers) {
  EXPECT_THAT(philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

// The worst case for total variation: half the mass in one token and half in a tail of equal ones,
// whose errors all point the same way.
TEST(Arithmetic, WeightsKeepTheDistributionWithinOneInAMillion) {
  std::mt19937_64 random(0);
  std::uniform_real_distribution<float> uniform;
  for (int i = 0; i < 200'000; ++i) {
    const float temperature = 0.05F + 2 * uniform(random);
    const Scale scale(Exponential(30 * uniform(random), temperature));
    const double tail = std::exp2(21 * uniform(random));
    const auto x = static_cast<float>(scale.max() - temperature * std::log(tail));
    const double exact = tail * std::exp((double{x} - scale.max()) / temperature);
    const double ours = tail * static_cast<double>(scale.weight(x)) / kTopWeight;
    ASSERT_NEAR(ours / (1 + ours), exact / (1 + exact), 1e-6) << x << " at " << temperature;
    ASSERT_EQ(scale.weight(scale.max()), kTopWeight);
  }
}

TEST(Arithmetic, TheLogIsAccurateAtEverySize) {
  std::mt19937_64 random(0);
  EXPECT_EQ(log_mass(kTopWeight), 0);
  for (int i = 0; i < 200'000; ++i) {
    const Mass excess = random() >> (2 + i % 62);
    const double exact = std::log1p(static_cast<double>(excess) / kTopWeight);
    ASSERT_NEAR(log_mass(kTopWeight + excess), exact, 3e-7 * exact) << excess;
  }
}

TEST(Arithmetic, TheMassLimitRoundsUpExactly) {
  EXPECT_EQ(mass_limit(.75F, 8), 6);
  EXPECT_EQ(mass_limit(.75F, 9), 7);
  EXPECT_EQ(mass_limit(.5F, (Mass{1} << 61) + 1), (Mass{1} << 60) + 1);
  EXPECT_EQ(mass_limit(0, kTopWeight), 1);
  EXPECT_EQ(mass_limit(1e-45F, kTopWeight), 1);
}

}  // namespace
}  // namespace rollcast::sampling
