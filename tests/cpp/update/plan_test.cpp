#include "update/plan.h"

#include <numeric>

#include "expect_error.h"

namespace rollcast {
namespace {

using Sizes = std::vector<std::vector<std::size_t>>;
constexpr std::int64_t kMiB = 1 << 20;

Manifest of_sizes(const std::vector<std::pair<std::string, std::int64_t>>& sizes) {
  std::vector<ManifestEntry> entries;
  entries.reserve(sizes.size());
  for (const auto& [name, size] : sizes) {
    entries.push_back({name, DType::u8, {size}, Slice::whole({size})});
  }
  return Manifest::lay_out(entries);
}

// The bytes of each part of each bucket.
Sizes plan(const std::vector<std::pair<std::string, std::int64_t>>& sizes, std::size_t bucket_bytes,
           bool remote = false) {
  std::vector<std::size_t> tensors(sizes.size());
  std::iota(tensors.begin(), tensors.end(), 0);
  Sizes planned;
  for (const Bucket& bucket :
       plan_buckets(of_sizes(sizes), tensors, bucket_bytes, [&](std::size_t) { return remote; })) {
    planned.emplace_back();
    for (const Part& part : bucket) planned.back().push_back(part.bytes);
  }
  return planned;
}

TEST(Plan, BucketsEndBetweenLayers) {
  EXPECT_THAT(
      plan(
          {{"embed", 3}, {"h.1.q", 3}, {"h.1.k", 3}, {"h.10.q", 1}, {"h.10.e.0.k", 3}, {"norm", 1}},
          10),
      (Sizes{{3, 3, 3}, {1, 3, 1}}));
}

TEST(Plan, ALayerThatDoesNotFitIsSplitAndALargeTensorGoesAlone) {
  EXPECT_THAT(plan({{"h.0.a", 4}, {"h.0.b", 4}, {"h.0.c", 50}, {"h.0.d", 4}}, 10),
              (Sizes{{4, 4}, {50}, {4}}));
}

TEST(Plan, ALargeTensorFromAnotherHostComesInStretchesOfWholePieces) {
  EXPECT_THAT(plan({{"a", 1}, {"b", 5 * kMiB + 1}, {"c", 0}}, 2 * kMiB + 7, true),
              (Sizes{{1}, {2 * kMiB}, {2 * kMiB}, {kMiB + 1}, {0}}));
}

TEST(Plan, TheDefaultBucketHoldsTheLargestLayerButNotALoneTensor) {
  const Manifest model =
      of_sizes({{"embed", 900 * kMiB}, {"h.0.a", 50 * kMiB}, {"h.0.b", 60 * kMiB}});
  EXPECT_EQ(choose_bucket_bytes(model, SIZE_MAX), 110 * kMiB);
  EXPECT_EQ(choose_bucket_bytes(model, 100), 100);
  EXPECT_EQ(choose_bucket_bytes(of_sizes({{"a", 1}}), SIZE_MAX), 64 * kMiB);
}

TEST(Plan, AWantMustLieWithinWhatIsHeld) {
  const Manifest packed = Manifest::lay_out({{"w", DType::f4, {8}, Slice::whole({8})}});
  const auto wanting = [&](const Want& want) {
    return [&packed, want] { check_wants(packed, {&want, 1}); };
  };
  EXPECT_THAT(wanting({0, {{6}, {4}}}), Fails(Code::shape_mismatch, "wants [4] at [6]"));
  EXPECT_THAT(wanting({0, {{4}, {2}}}), Fails(Code::unsupported, "packed"));
  EXPECT_THAT(wanting({1, {{4}, {4}}}), Fails(Code::invalid_argument, "tensor 1 of 1"));
}

}  // namespace
}  // namespace rollcast
