#include <algorithm>
#include <numeric>

#include "sampling/from_host.h"
#include "sampling/support.h"

namespace rollcast {
namespace {

Floats random_probabilities(std::mt19937_64& random, std::size_t rows, std::size_t vocab) {
  Floats all(rows * vocab);
  for (std::size_t row = 0; row < rows; ++row) {
    const auto values = std::span(all).subspan(row * vocab, vocab);
    std::ranges::generate(values, [&] { return static_cast<float>(random() % 3); });
    const float sum = std::accumulate(values.begin(), values.end(), 0.0F);
    for (float& value : values) value /= sum;  // A row of zeros becomes one of NaN.
  }
  return all;
}

TEST_P(EveryBackend, DraftsGetTheReferencesVerdicts) {
  constexpr std::size_t kRequests = 24;
  constexpr std::size_t kLength = 3;
  for (const std::size_t vocab : {2U, 9U, 3001U, 9000U}) {
    std::mt19937_64 random(vocab);
    const Floats draft = random_probabilities(random, kRequests * kLength, vocab);
    const Floats target = random_probabilities(random, kRequests * (kLength + 1), vocab);
    std::vector<std::int64_t> tokens(kRequests * kLength);
    for (std::int64_t& token : tokens)
      token = static_cast<std::int64_t>(random() % (vocab + 1)) - 1;
    const auto verdicts_of = [&](SamplingBackend backend) {
      std::array all = {Ids(kRequests * (kLength + 1)), Ids(kRequests), Ids(kRequests)};
      verify_from_host({kRequests, kLength, tokens, matrix_of(draft, kRequests * kLength),
                        matrix_of(target, kRequests * (kLength + 1))},
                       {.seed = 5, .independent_rows = true}, {all[0], all[1], all[2]}, backend);
      return all;
    };
    const auto verdicts = verdicts_of(GetParam().backend);
    EXPECT_EQ(verdicts, verdicts_of(SamplingBackend::reference));
    EXPECT_THAT(verdicts[2],
                testing::AllOf(testing::Contains(0), testing::Contains(testing::Gt(0))));
  }
}

}  // namespace
}  // namespace rollcast
