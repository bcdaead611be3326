// Probabilities as input, whole rows as output, and draws by index: what rollcast.ops is made of.
#include "rollcast/filter.h"

#include <numeric>

#include "sampling/from_host.h"
#include "sampling/row.h"
#include "sampling/support.h"

namespace rollcast {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::Gt;
using testing::IsNan;
using enum InputKind;

using Filter = decltype(&kept_logits);

// Widened to f32, after being written in `dtype`.
Floats filtered(Filter filter, SamplingBackend backend, const Floats& row, SampleOptions options,
                DType dtype = DType::f32) {
  Floats memory(row.size() + 1, 77);
  options.backend = backend;
  filter_from_host(filter, matrix_of(row), options, std::as_writable_bytes(std::span(memory)),
                   dtype);
  EXPECT_EQ(memory.back(), 77);
  Floats values(row.size());
  for (std::size_t id = 0; id < row.size(); ++id)
    values[id] = sampling::Row{memory.data(), dtype, row.size()}[id];
  return values;
}

Floats renormalized(const Floats& row, SampleOptions options) {
  options.input = probabilities;
  return filtered(kept_probabilities, EveryBackend::GetParam().backend, row, options);
}

Floats softmax(const Floats& row, const SampleOptions& options = {}) {
  return filtered(kept_probabilities, EveryBackend::GetParam().backend, row, options);
}

Floats masked(const Floats& row, const SampleOptions& options) {
  return filtered(kept_logits, EveryBackend::GetParam().backend, row, options);
}

TEST_P(EveryBackend, ABoundaryThatProbabilitiesRepresentIsDecidedExactly) {
  const Floats row = {.5F, .25F, .125F, .125F};
  EXPECT_THAT(renormalized(row, {.top_p = .75F}),
              ElementsAre(FloatEq(2.0F / 3), FloatEq(1.0F / 3), 0, 0));
  EXPECT_EQ(renormalized(row, {.top_p = .75001F}), row);
  EXPECT_EQ(renormalized(row, {.top_p = std::nextafter(.75F, 1.0F)}), row);
  EXPECT_EQ(renormalized(row, {.min_p = .25F}), row);
  EXPECT_THAT(kept(row, {.min_p = std::nextafter(.25F, 1.0F), .input = probabilities}),
              ElementsAre(0, 1));
}

TEST_P(EveryBackend, TopPOfOneKeepsTheTiniestProbabilities) {
  Floats row(21, 1e-9F);
  row[0] = 1 - 2e-8F;
  EXPECT_THAT(renormalized(row, {.top_p = 1.0F}), Each(Gt(0.99e-9)));
}

TEST_P(EveryBackend, SubnormalProbabilitiesAreRankedAndDrawn) {
  EXPECT_THAT(renormalized({1, 1e-40F, 2e-40F}, {.top_k = 2}), ElementsAre(1, 0, 2e-40F));
  EXPECT_THAT(renormalized({0x1p-149F, 0x3p-149F}, {}), ElementsAre(.25, .75));
  EXPECT_THAT(renormalized({0x1p127F, 0x1p127F}, {}), ElementsAre(.5, .5));
  EXPECT_THAT(draws({0, 0x1p-149F, 0}, 50, {.input = probabilities}), Each(1));
}

TEST_P(EveryBackend, ProbabilitiesThatAreNoDistributionAreFlagged) {
  for (const std::size_t size : {4U, 700U}) {
    Floats rows(5 * size, 0);
    rows[1 * size] = rows[2 * size] = rows[3 * size] = rows[4 * size] = 1;
    rows[1 * size + 1] = -1e-3F;
    rows[2 * size + 1] = kInf;
    rows[3 * size + 1] = NAN;
    rows[4 * size + 1] = -0.0F;
    const auto result = run(matrix_of(rows, 5), {.input = probabilities});
    EXPECT_THAT(result.valid, ElementsAre(0, 0, 0, 0, 1));
    EXPECT_THAT(result.tokens, Each(0));
    EXPECT_EQ(result.kept_counts[4], 1);
  }
  EXPECT_THAT([] { run({1}, {.temperature = .5F, .input = probabilities}); },
              Fails(Code::invalid_argument, "no temperature"));
}

TEST_P(EveryBackend, RowsWithNoOrdinaryDistributionAreFilteredAsDocumented) {
  EXPECT_THAT(renormalized({0, 0}, {.top_k = 1}), Each(0));
  EXPECT_THAT(renormalized({1, NAN}, {}), Each(IsNan()));
  EXPECT_THAT(softmax({-kInf, -kInf}), Each(IsNan()));
  EXPECT_THAT(masked({-kInf, -kInf}, {.top_k = 1}), Each(-kInf));
  EXPECT_THAT(softmax({kInf, 1, kInf}), ElementsAre(.5, 0, .5));
  EXPECT_THAT(masked({kInf, 1, kInf}, {.top_k = 1}), ElementsAre(kInf, -kInf, kInf));
  EXPECT_THAT(softmax({1, 5, 5}, {.temperature = 0.0F}), ElementsAre(0, 1, 0));
}

TEST_P(EveryBackend, SoftmaxKeepsProbabilitiesFarBelowTheSmallestWeight) {
  const Floats row = {0, -30, -80, -100, -200};
  const Floats p = softmax(row);
  for (std::size_t i = 0; i < row.size(); ++i)
    EXPECT_NEAR(p[i], std::exp(row[i]), 1e-5 * std::exp(row[i]) + 2e-45);
}

TEST_P(EveryBackend, WholeRowsOfManyPartsAndOfNanHaveTheReferencesBits) {
  std::mt19937_64 random(4);
  Floats row = random_row(random, 20'011);
  for (const float first : {0.0F, NAN}) {
    row[0] = first;
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      const auto bytes_by = [&](SamplingBackend backend) {
        std::vector<std::byte> bytes(row.size() * sizeof(float));
        filter_from_host(kept_probabilities, matrix_of(row), {.top_p = .99F, .backend = backend},
                         bytes, dtype);
        return bytes;
      };
      EXPECT_TRUE(bytes_by(GetParam().backend) == bytes_by(SamplingBackend::reference));
    }
  }
}

TEST_P(EveryBackend, FiltersGoByInputRowUnlessOnlyTheOutputsFit) {
  const Floats rows = {4, 3, 2, 1, 4, 3, 2, 1, 4, 3, 2, 1};
  const auto counts = [&](const std::vector<std::int64_t>& indices,
                          const std::vector<std::int64_t>& k) {
    return run(matrix_of(rows, 3), {.top_k = k, .indices = indices}).kept_counts;
  };
  EXPECT_THAT(counts({2, 2, 2}, {1, 1, 4}), ElementsAre(4, 4, 4));
  EXPECT_THAT(counts({2, 0}, {1, 2, 3}), ElementsAre(3, 1));
  EXPECT_THAT(counts({2, 2}, {1, 2}), ElementsAre(1, 2));
  EXPECT_THAT(counts({3, -1, 0}, {1, 1, 1}), ElementsAre(0, 0, 1));
  const Floats temperatures = {0, 1, 1};
  const std::vector<std::int64_t> reversed = {2, 1, 0};
  EXPECT_THAT(
      run(matrix_of(rows, 3), {.temperature = temperatures, .indices = reversed}).kept_counts,
      ElementsAre(1, 4, 4));
  EXPECT_THAT([&] { counts({2, 2}, {1}); },
              Fails(Code::invalid_argument, "3 rows or the 2 indices, got 1"));
}

TEST_P(EveryBackend, TheDrawTheMaskAndWholeRowsAgreeWithEachOtherAndTheReference) {
  for (std::uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Floats row = random_row(random, 1 + random() % (seed % 30 < 2 ? 40'000 : 1500));
    SampleOptions options = random_options(random, row.size());
    if (seed % 2 == 1) {
      row = softmax(row);
      options.temperature = 1.0F;
      options.input = probabilities;
    }
    options.mask_cap = std::ssize(row);
    const SampleResult result = run(row, options);
    options.backend = SamplingBackend::reference;
    EXPECT_TRUE(same_bits(result, sample(matrix_of(row), options)));

    Floats expected_logits(row.size(), -kInf);
    Floats p = softmax(row, options);
    EXPECT_NEAR(std::accumulate(p.begin(), p.end(), 0.0), 1, 1e-6);
    for (std::size_t i = 0; std::cmp_less(i, result.kept_counts[0]); ++i) {
      const auto id = static_cast<std::size_t>(result.mask_ids[i]);
      expected_logits[id] = row[id];
      const float expected = std::exp(result.mask_logprobs[i]);
      ASSERT_NEAR(std::exchange(p[id], 0), expected, 3e-5 * expected + 1e-44);
    }
    EXPECT_THAT(p, Each(0));
    if (options.input == logits) {
      EXPECT_EQ(masked(row, options), expected_logits);
    }

    const Filter filter =
        options.input == logits && seed % 4 == 0 ? kept_logits : kept_probabilities;
    const DType dtype = std::array{DType::f32, DType::f16, DType::bf16}[seed % 3];
    EXPECT_EQ(filtered(filter, GetParam().backend, row, options, dtype),
              filtered(filter, SamplingBackend::reference, row, options, dtype));
  }
}

}  // namespace
}  // namespace rollcast
