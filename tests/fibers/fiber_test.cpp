// Every kernel, on fibers under ThreadSanitizer, at the geometries that devices get.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <hwy/base.h>

#include <fstream>
#include <map>
#include <random>

#include "fibers/kernels.h"
#include "sampling/gpu/gpu_backend.h"
#include "sampling/row.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_options() { return "halt_on_error=1"; }

namespace rollcast::sampling::gpu {
namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<std::byte>;

// A GPU whose memory is the host's. It keeps the counts of its last call's launches.
class FiberGpu : public Launcher, public Queue {
 public:
  explicit FiberGpu(const Geometry& geometry) : geometry_(geometry) {}

  const Backend& backend() const { return backend_; }
  const std::vector<fibers::Counts>& launches() const { return launches_; }

  std::vector<Geometry> geometries() const override { return {geometry_}; }
  bool is_emulated() const override { return true; }
  void with_queue(int, void*, FunctionRef<void(Queue&)> body) const override {
    launches_.clear();
    body(const_cast<FiberGpu&>(*this));
  }

  Geometry geometry() const override { return geometry_; }
  void check_holds(const void*, std::string_view) const override {}
  void launch(Stage stage, const Grid& grid, const void* job) override {
    launches_.push_back(fibers::launch(stage, grid, job));
  }

 private:
  Geometry geometry_;
  GpuBackend backend_{*this};
  mutable std::vector<fibers::Counts> launches_;
};

enum class Kind : std::uint8_t { peaked, flat, tied, equal, huddled, masked, infinite, nan };

// Flat rows are normal. Peaked ones have 400 likely tokens besides, as in the benchmarks.
Floats row_of(Kind kind, std::size_t vocab) {
  std::mt19937_64 random(vocab);
  std::normal_distribution<float> normal(0, 2.2F);
  Floats row(vocab);
  for (float& x : row) {
    x = kind == Kind::equal ? 0 : normal(random);
    if (kind == Kind::tied) x = std::round(x / 4);
    if (kind == Kind::masked && random() % 3 == 0) x = random() % 2 == 0 ? -1e9F : -INFINITY;
    if (kind == Kind::infinite && random() % 5 < 2) x = INFINITY;
  }
  for (int rank = 1; rank <= 400 && kind == Kind::peaked; ++rank) {
    row[random() % vocab] = 20 - 2.2F * std::log(static_cast<float>(rank));
  }
  // Likely tokens side by side, where no guess sees most of them.
  for (std::size_t at = 0; at < 4 && kind == Kind::huddled; ++at) {
    std::ranges::fill(std::span(row).subspan(at * 512 + 17, 40), 14);
    row[at * 512 + 2048] = 20;
  }
  if (kind == Kind::nan) row[vocab / 2] = NAN;
  return row;
}

// Rows in one of the three types.
class Rows {
 public:
  Rows(const std::vector<Kind>& kinds, std::size_t vocab, DType dtype = DType::f32,
       InputKind input = InputKind::logits)
      : bytes_(kinds.size() * vocab * static_cast<std::size_t>(bits_of(dtype)) / 8),
        matrix_{bytes_.data(), dtype, std::ssize(kinds), static_cast<std::int64_t>(vocab)} {
    const RowOutput out{bytes_.data(), dtype};
    std::size_t at = 0;
    for (const Kind kind : kinds) {
      for (const float x : row_of(kind, vocab)) {
        out.set(at++, input == InputKind::logits ? x : std::exp(x - 12));
      }
    }
  }

  const Matrix& matrix() const { return matrix_; }
  std::size_t bytes() const { return bytes_.size(); }

 private:
  Bytes bytes_;
  Matrix matrix_;
};

const Backend& cpu() { return backend_for(SamplingBackend::cpu, DeviceKind::cpu); }

// The bits of each field, by its name.
auto sampled(const Backend& backend, const Rows& rows, const SampleOptions& options) {
  const Batch batch(rows.matrix(), options);
  const SampleSizes sizes = batch.sizes();
  std::map<std::string_view, Bytes> fields;
  SampleOutput out;
  for_each_field(
      [&]<typename T>(std::string_view name, std::span<T>& field, std::size_t size) {
        fields[name].resize(size * sizeof(T), std::byte{0x77});
        field = {reinterpret_cast<T*>(fields[name].data()), size};
      },
      out, sizes);
  backend.sample(batch, out);
  return fields;
}

Bytes filtered(const Backend& backend, const Rows& rows, const SampleOptions& options,
               Filtered what) {
  Bytes out(rows.bytes(), std::byte{0x77});
  backend.filter(Batch(rows.matrix(), options), what, {out.data(), rows.matrix().dtype});
  return out;
}

// For two chains of two tokens. The first ends in a rejection, and the second in padding.
auto verified(const Backend& backend, std::size_t vocab, DType dtype) {
  using enum Kind;
  const Rows draft({equal, equal, flat, flat}, vocab, dtype, InputKind::probabilities);
  const Rows target({masked, flat, flat, flat, flat, flat}, vocab, dtype, InputKind::probabilities);
  const Floats first = row_of(masked, vocab);
  const std::vector<std::int64_t> tokens = {std::ranges::min_element(first) - first.begin(), 1, 2,
                                            -1};
  std::array out = {std::vector(6, 77), std::vector(2, 77), std::vector(2, 77)};
  backend.verify({2, 2, tokens, draft.matrix(), target.matrix()}, {.seed = 5},
                 {out[0], out[1], out[2]}, {});
  return out;
}

constexpr std::array<std::int64_t, 2> kScoredIds = {4000, -1};

// Between them they take every path.
std::vector<SampleOptions> every_filter() {
  using enum FilterOrder;
  return {{.top_p = .95F, .seed = 1, .top_logprobs = 3, .mask_cap = 5},
          {.seed = 2, .token_ids = kScoredIds},
          {.temperature = 0.0F, .seed = 3, .logprobs = false, .mask_cap = 2},
          {.top_k = 50,
           .top_p = .9F,
           .seed = 4,
           .order = top_k_first,
           .logprobs = false,
           .mask_cap = 64},
          {.top_k = 9000, .top_p = .999F, .seed = 5, .order = top_k_first, .logprobs = false},
          {.top_p = .9F, .min_p = 1e-4F, .seed = 6, .order = min_p_first, .logprobs = false}};
}

// The shortest odd row that fills a cluster of that many.
constexpr std::size_t vocab_for(u32 cluster) { return (cluster - 1) * std::size_t{8192} + 4097; }

void expect_the_cpus_samples(const Backend& gpu, const Rows& rows, const SampleOptions& options) {
  const auto expected = sampled(cpu(), rows, options);
  for (const auto& [name, bits] : sampled(gpu, rows, options)) {
    EXPECT_EQ(bits, expected.at(name)) << name << " with seed " << options.seed.value_or(0)[0];
  }
}

void expect_every_path_to_match(const Backend& gpu, std::size_t vocab, DType dtype) {
  using enum Kind;
  const Rows rows({flat, equal, peaked, tied, huddled, masked, infinite, nan}, vocab, dtype);
  for (const SampleOptions& options : every_filter()) expect_the_cpus_samples(gpu, rows, options);

  const Rows shares({flat, peaked, nan}, vocab, dtype, InputKind::probabilities);
  const SampleOptions top_p{.top_p = .99F, .seed = 7, .input = InputKind::probabilities};
  expect_the_cpus_samples(gpu, shares, top_p);
  EXPECT_TRUE(filtered(gpu, shares, top_p, Filtered::probabilities) ==
              filtered(cpu(), shares, top_p, Filtered::probabilities));
  EXPECT_TRUE(filtered(gpu, rows, {.top_k = 40}, Filtered::logits) ==
              filtered(cpu(), rows, {.top_k = 40}, Filtered::logits));
  EXPECT_EQ(verified(gpu, vocab, dtype), verified(cpu(), vocab, dtype));
}

// SYCL's devices get work-groups of 256 too, with sub-groups of 8, 16 or 32 and no clusters.
constexpr std::array kGeometries = {kCudaGeometry, kCudaWithoutClusters, Geometry{16, 256},
                                    Geometry{8, 256}};

using Kernels = testing::TestWithParam<std::tuple<Geometry, DType>>;

TEST_P(Kernels, HaveNoRaceAndGiveTheCpusBits) {
  const auto [geometry, dtype] = GetParam();
  expect_every_path_to_match(FiberGpu(geometry).backend(), vocab_for(2), dtype);
}

INSTANTIATE_TEST_SUITE_P(, Kernels,
                         testing::Combine(testing::ValuesIn(kGeometries),
                                          testing::Values(DType::f32, DType::f16, DType::bf16)),
                         [](const auto& one) {
                           const Geometry geometry = std::get<0>(one.param);
                           return fmt::format("width_{}_cluster_{}_{}", geometry.width,
                                              geometry.cluster, name_of(std::get<1>(one.param)));
                         });

TEST(WholeCluster, HasNoRaceAndGivesTheCpusBits) {
  expect_every_path_to_match(FiberGpu(kCudaGeometry).backend(), vocab_for(kCudaGeometry.cluster),
                             DType::f32);
}

// Too long for one work-group to list its chunks, or to tally them, in one go.
void expect_a_long_row_to_match() {
  expect_the_cpus_samples(FiberGpu(kCudaWithoutClusters).backend(), Rows({Kind::flat}, 530'000),
                          {.top_p = .95F, .seed = 8, .mask_cap = 5});
}

TEST(LongRow, HasNoRaceAndGivesTheCpusBits) { expect_a_long_row_to_match(); }

std::vector<fibers::SourceLine> every_barrier() {
  std::vector<fibers::SourceLine> all;
  for (const auto& file : std::filesystem::directory_iterator(ROLLCAST_KERNELS_FOLDER)) {
    std::ifstream source(file.path());
    std::string text;
    for (unsigned line = 1; std::getline(source, text); ++line) {
      if (text.find(".barrier(") != std::string::npos ||
          text.find(".cluster_barrier(") != std::string::npos)
        all.push_back({file.path().filename(), line});
    }
  }
  return all;
}

using EachBarrier = testing::TestWithParam<fibers::SourceLine>;

TEST_P(EachBarrier, IsMissedWhenItIsRemoved) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto without_it = [] {
    fibers::remove_barrier(GetParam());
    expect_every_path_to_match(FiberGpu(kCudaGeometry).backend(), vocab_for(2), DType::f32);
    expect_a_long_row_to_match();
  };
  EXPECT_DEATH(without_it(), "ThreadSanitizer: data race");
}

INSTANTIATE_TEST_SUITE_P(, EachBarrier, testing::ValuesIn(every_barrier()), [](const auto& one) {
  return fmt::format("{}_{}", std::filesystem::path(one.param.file).stem().native(),
                     one.param.line);
});

constexpr std::size_t kLlamaVocab = 128'256;

TEST(Counts, AFlatOrAllEqualRowTakesAtMostTenTimesThePeakedOnesAtomics) {
  const FiberGpu gpu(kCudaGeometry);
  const auto atomics_for = [&](Kind kind) {
    expect_the_cpus_samples(gpu.backend(), Rows({kind}, kLlamaVocab), {.top_p = .95F, .seed = 1});
    return gpu.launches().at(0).atomics;
  };
  const std::size_t peaked = atomics_for(Kind::peaked);
  const std::size_t flat = atomics_for(Kind::flat);
  const std::size_t equal = atomics_for(Kind::equal);
  fmt::print("Atomics in a row: {} peaked, {} flat, {} all equal\n", peaked, flat, equal);
  EXPECT_LE(std::max(flat, equal), 10 * peaked);
}

TEST(Counts, AClusterSamplesInOneLaunchAndRereadsLittleButToWeigh) {
  const FiberGpu gpu(kCudaGeometry);
  const Rows row({Kind::peaked}, kLlamaVocab);
  for (const bool logprobs : {false, true}) {
    sampled(gpu.backend(), row, {.top_k = 50, .logprobs = logprobs});
    ASSERT_EQ(gpu.launches().size(), 1);
    EXPECT_NEAR(static_cast<double>(gpu.launches()[0].vector_bytes_loaded) /
                    static_cast<double>(row.bytes()),
                logprobs ? 2.1 : 1.1, 0.1);
  }
}

TEST(Counts, ABatchOf1024TakesAtMost64MegabytesOfScratch) {
  struct WithOwnMemory : FiberGpu {
    using FiberGpu::FiberGpu;
    bool is_emulated() const override { return false; }
  };
  const float never_read = 0;
  const Matrix logits{.data = &never_read, .rows = 1024, .columns = kLlamaVocab};
  for (const Geometry& geometry : kGeometries) {
    const std::size_t bytes = WithOwnMemory(geometry).backend().workspace_bytes(Batch(logits, {}));
    fmt::print("Scratch with sub-groups of {} and clusters of {}: {} bytes\n", geometry.width,
               geometry.cluster, bytes);
    EXPECT_THAT(bytes, testing::AllOf(testing::Gt(0), testing::Le(64'000'000)));
  }
}

TEST(Counts, WholeRowsAreLoadedAndStoredAsVectors) {
  constexpr std::size_t kVocab = 8192;
  const FiberGpu gpu(kCudaGeometry);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Rows row({Kind::flat}, kVocab, dtype);
    filtered(gpu.backend(), row, {}, Filtered::probabilities);
    EXPECT_EQ(gpu.launches().back().vector_bytes_loaded, row.bytes());
    EXPECT_EQ(gpu.launches().back().vector_bytes_stored, row.bytes());
    verified(gpu.backend(), kVocab, dtype);
    EXPECT_EQ(gpu.launches().front().vector_bytes_loaded, 3 * row.bytes());
    EXPECT_EQ(gpu.launches().front().vector_bytes_stored, 2 * kVocab * sizeof(float));
  }
}

}  // namespace
}  // namespace rollcast::sampling::gpu
