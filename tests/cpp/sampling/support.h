// One suite runs on every back end, and on every instruction set that this processor has. With
// ROLLCAST_SYCL_DEVICE=cpu or ROLLCAST_TEST_DEVICE=cuda, it runs on that alone.
#pragma once

#include <hwy/base.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "expect_error.h"
#include "sampling/gpu/job.h"

namespace rollcast {

using Floats = std::vector<float>;
using Ids = std::vector<std::int32_t>;

inline constexpr float kInf = INFINITY;

struct Variant {
  std::string name;
  SamplingBackend backend;
  std::int64_t highway_target = 0;
  std::optional<sampling::gpu::Geometry> geometry;  // In place of the device's own.
};

std::vector<Variant> variants();

class EveryBackend : public testing::TestWithParam<Variant> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static SampleResult run(const Matrix& logits, SampleOptions options = {});
  static SampleResult run(const Floats& row, const SampleOptions& options = {});

  // The kept set of one row, in the mask's order.
  static Ids kept(const Floats& row, SampleOptions options);

  // `count` draws from one row, with seeds 0, 1, 2 and so on.
  static Ids draws(const Floats& row, std::size_t count, SampleOptions options = {});
};

Matrix matrix_of(const Floats& values, std::int64_t rows = 1);

Floats logs_of(Floats probabilities);

// Rows of many kinds: flat, peaked, tied, sorted, masked, huge and tiny.
Floats random_row(std::mt19937_64& random, std::size_t size);
SampleOptions random_options(std::mt19937_64& random, std::size_t vocab);

// Like ==, but a NaN equals itself and -0 differs from +0.
testing::AssertionResult same_bits(const SampleResult& a, const SampleResult& b);

}  // namespace rollcast
