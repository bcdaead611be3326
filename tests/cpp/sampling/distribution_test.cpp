// Chi-square tests of the draws. They are seeded, so they pass or fail the same way every time.
#include <algorithm>
#include <numeric>

#include "sampling/support.h"

namespace rollcast {
namespace {

// How far the counts are from `probabilities`, in standard deviations (Wilson and Hilferty).
double surprise(const Ids& cells, const std::vector<double>& probabilities) {
  std::vector<double> counts(probabilities.size());
  for (const std::int32_t cell : cells) ++counts.at(static_cast<std::size_t>(cell));
  double chi_square = 0;
  double freedom = -1;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double expected = probabilities[i] * static_cast<double>(cells.size());
    if (expected == 0 && counts[i] > 0) return HUGE_VAL;
    if (expected == 0) continue;
    chi_square += std::pow(counts[i] - expected, 2) / expected;
    ++freedom;
  }
  return std::abs(std::cbrt(chi_square / freedom) - 1 + 2 / (9 * freedom)) /
         std::sqrt(2 / (9 * freedom));
}

std::vector<double> expected_shares(const Floats& row, double temperature, float cutoff) {
  std::vector<double> p(row.size());
  std::ranges::transform(row, p.begin(),
                         [&](float x) { return x >= cutoff ? std::exp(x / temperature) : 0; });
  const double total = std::accumulate(p.begin(), p.end(), 0.0);
  for (double& share : p) share /= total;
  return p;
}

// Draws from 16 equal tokens, `lag` apart, must fill the 256 pairs evenly.
double dependence(const Ids& tokens, std::size_t lag) {
  Ids pairs;
  for (std::size_t i = 0; i + lag < tokens.size(); ++i) {
    if (i / lag % 2 == 0) pairs.push_back(tokens[i] * 16 + tokens[i + lag]);
  }
  return surprise(pairs, std::vector(256, 1.0 / 256));
}

TEST_P(EveryBackend, DrawsFollowTheKeptDistribution) {
  Floats row(1100);  // More than one span, with a tail.
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = static_cast<float>(i * 37 % 101) / 64;
  for (const SampleOptions& options :
       {SampleOptions{}, {.temperature = .7F, .top_p = .8F}, {.top_k = 40}, {.min_p = .5F}}) {
    const Ids tokens = draws(row, 15'000, options);
    const float cutoff = run(row, options).cutoffs[0];
    EXPECT_LT(surprise(tokens, expected_shares(row, options.temperature[0], cutoff)), 4);
    EXPECT_GT(surprise(tokens, expected_shares(row, options.temperature[0] / 20, cutoff)), 4);
  }
}

TEST_P(EveryBackend, HalvingTheTemperatureSquaresTheOdds) {
  const Floats row = logs_of({.75F, .25F});
  EXPECT_LT(surprise(draws(row, 20'000), {.75, .25}), 4);
  EXPECT_LT(surprise(draws(row, 20'000, {.temperature = .5F}), {.9, .1}), 4);
}

TEST_P(EveryBackend, NeighbouringSeedsAndPositionsAreIndependent) {
  constexpr std::size_t kDraws = 40'000;
  const Floats row(16, 0);
  const Matrix repeated{.data = row.data(), .rows = kDraws, .columns = 16, .row_stride = 0};
  std::vector<std::int64_t> positions(kDraws);
  std::iota(positions.begin(), positions.end(), 0);
  const Ids by_seed = draws(row, kDraws);
  const Ids by_position = run(repeated, {.seed = 7, .position = positions}).tokens;
  for (const std::size_t lag : {1U, 2U, 256U}) {
    EXPECT_LT(dependence(by_seed, lag), 4) << lag;
    EXPECT_LT(dependence(by_position, lag), 4) << lag;
  }
  // A generator keyed by seed + position would repeat itself along this diagonal.
  Ids diagonal = draws(row, kDraws, {.position = 1});
  diagonal.pop_back();
  diagonal.insert(diagonal.end(), by_seed.begin() + 1, by_seed.end());
  EXPECT_LT(dependence(diagonal, kDraws - 1), 4);
}

TEST_P(EveryBackend, WithoutASeedEveryRowAndEveryCallDrawsAfresh) {
  const Floats row(1000, 0);
  const Matrix repeated{.data = row.data(), .rows = 20, .columns = 1000, .row_stride = 0};
  const Ids first = run(repeated).tokens;
  EXPECT_NE(first, run(repeated).tokens);
  EXPECT_LT(std::ranges::count(first, first[0]), 10);
  const Ids seeded = run(repeated, {.seed = 5}).tokens;
  EXPECT_THAT(seeded, testing::Each(seeded[0]));
}

}  // namespace
}  // namespace rollcast
