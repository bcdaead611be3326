#include "sampling/support.h"

#include <hwy/targets.h>

#include <algorithm>
#include <numeric>

#include "sampling/from_host.h"
#include "sampling/gpu/gpu_backend.h"
#include "tested_device.h"

namespace rollcast {

std::vector<Variant> variants() {
  if (sampling::gpu::is_sycl_on_cpu()) {
    std::vector<Variant> all;
    for (const sampling::gpu::Geometry& one :
         {sampling::gpu::Geometry{8, 64}, {16, 256}, {32, 64}}) {
      all.push_back(
          {fmt::format("sycl_{}_{}", one.width, one.threads), SamplingBackend::intel_xpu, 0, one});
    }
    return all;
  }
  if (tested_kind() == "cuda") {
    return {
        {"cuda", SamplingBackend::cuda},
        {"cuda_without_clusters", SamplingBackend::cuda, 0, sampling::gpu::kCudaWithoutClusters}};
  }
  std::vector<Variant> all = {{"reference", SamplingBackend::reference, 0}};
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    all.push_back({std::string("cpu_") + hwy::TargetName(target), SamplingBackend::cpu, target});
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(, EveryBackend, testing::ValuesIn(variants()),
                         [](const auto& variant) { return variant.param.name; });

void EveryBackend::SetUp() {
  hwy::SetSupportedTargetsForTest(GetParam().highway_target);
  sampling::gpu::override_geometry(GetParam().geometry);
}

void EveryBackend::TearDown() { hwy::SetSupportedTargetsForTest(0); }

SampleResult EveryBackend::run(const Matrix& logits, SampleOptions options) {
  options.backend = GetParam().backend;
  return sample_from_host(logits, options);
}

SampleResult EveryBackend::run(const Floats& row, const SampleOptions& options) {
  return run(matrix_of(row), options);
}

Ids EveryBackend::kept(const Floats& row, SampleOptions options) {
  options.mask_cap = std::ssize(row);
  Ids ids = run(row, options).mask_ids;
  std::erase(ids, -1);
  return ids;
}

Ids EveryBackend::draws(const Floats& row, std::size_t count, SampleOptions options) {
  std::vector<std::uint64_t> seeds(count);
  std::iota(seeds.begin(), seeds.end(), 0U);
  options.seed = seeds;
  return run({.data = row.data(),
              .rows = std::ssize(seeds),
              .columns = std::ssize(row),
              .row_stride = 0},
             options)
      .tokens;
}

Matrix matrix_of(const Floats& values, std::int64_t rows) {
  return {.data = values.data(), .rows = rows, .columns = std::ssize(values) / rows};
}

Floats logs_of(Floats probabilities) {
  for (float& p : probabilities) p = std::log(p);
  return probabilities;
}

Floats random_row(std::mt19937_64& random, std::size_t size) {
  const auto one_in = [&](unsigned n) { return random() % n == 0; };
  std::normal_distribution<float> normal(0, one_in(4) ? 0.1F : 2.2F);
  Floats row(size);
  std::ranges::generate(row, [&] { return normal(random); });
  if (one_in(2)) {
    for (int rank = 1; rank < 400; ++rank)
      row[random() % size] = 20 - 2.2F * std::log(static_cast<float>(rank));
  }
  const auto each = [&](auto change) { std::ranges::transform(row, row.begin(), change); };
  if (one_in(3)) each([](float x) { return std::round(x); });  // Ties, with both zeros.
  if (one_in(8)) each([](float x) { return x * 40; });
  if (one_in(8)) each([](float x) { return x - 3000; });
  if (one_in(20)) each([](float x) { return x * 1e-42F; });
  if (one_in(6)) std::ranges::sort(row);
  if (one_in(6)) std::ranges::reverse(row);
  if (one_in(4)) each([&, n = one_in(2) ? 2U : 500U](float x) { return one_in(n) ? -kInf : x; });
  if (one_in(12)) each([&](float x) { return one_in(300) ? x : -kInf; });
  if (float& one = row[random() % size]; one == -kInf) one = 0;
  return row;
}

SampleOptions random_options(std::mt19937_64& random, std::size_t vocab) {
  const auto pick = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  const auto any = static_cast<std::int64_t>(random() % vocab);
  const float share = std::uniform_real_distribution<float>()(random);
  return {.temperature = pick({1.0F, 1.0F, 0.7F, 0.7F, 0.05F, 3.0F, 100.0F, 0.0F}),
          .top_k = pick.operator()<std::int64_t>({0, 0, 0, 1, 5, 50, any}),
          .top_p = pick({1.0F, 1.0F, 0.9F, 0.9F, 0.999999F, 0.0F, share}),
          .min_p = pick({0.0F, 0.0F, 0.0F, 0.0F, 0.05F, 1e-5F, 1.0F, share}),
          .seed = random(),
          .position = static_cast<std::int64_t>(random() % 1000),
          .order = pick({FilterOrder::joint, FilterOrder::top_k_first, FilterOrder::min_p_first}),
          .logprobs = pick({true, true, false}),
          .top_logprobs = pick.operator()<std::int64_t>(
              {0, 0, 0, 1, 20, static_cast<std::int64_t>(std::min<std::size_t>(vocab + 1, 2000))}),
          .mask_cap = pick.operator()<std::int64_t>({0, 7, 4096})};
}

testing::AssertionResult same_bits(const SampleResult& a, const SampleResult& b) {
  std::string differing;
  for_each_field(
      [&](std::string_view name, const auto& x, const auto& y) {
        if (std::ranges::equal(std::as_bytes(std::span(x)), std::as_bytes(std::span(y)))) return;
        differing += std::string(name) + ": " + testing::PrintToString(x) + " and " +
                     testing::PrintToString(y) + "\n";
      },
      a, b);
  return differing.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << differing;
}

}  // namespace rollcast
