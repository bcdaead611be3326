#include "update/delivery/schedule.h"

#include <gmock/gmock.h>

#include <numeric>

namespace rollcast {
namespace {

using testing::ElementsAre;

TEST(FitBuckets, LeavesASpareAndShrinksToTheLargestTensorOrLayerAndNoFurther) {
  EXPECT_EQ(fit_buckets({100, 40, 0}, 3, 1000), 100);
  EXPECT_EQ(fit_buckets({100, 40, 0}, 3, 200), 50);
  EXPECT_EQ(fit_buckets({100, 40, 0}, 3, 120), 40);
  EXPECT_EQ(fit_buckets({100, 40, 0}, 3, 119), std::nullopt);
  EXPECT_EQ(fit_buckets({100, 10, 40}, 3, 119), std::nullopt);
  EXPECT_EQ(fit_buckets({100, 0, 0}, 1, 0), std::nullopt);
}

TEST(FitBuckets, LeavesRoomToPutTogetherATensorThatIsCut) {
  EXPECT_EQ(fit_buckets({10, 40}, 2, 60), 10);
  EXPECT_EQ(fit_buckets({10, 40}, 2, 59), std::nullopt);
}

// Ranks 0 and 1 are on host a, and 2 and 3 on host b.
class Schedules : public testing::Test {
 protected:
  static transport::Contact contact_of(int rank) {
    return {rank < 2 ? "a" : "b", "lender " + std::to_string(rank), "address"};
  }

  // For each rank, the MiB of each tensor that it holds, by its one-letter name.
  static Catalog catalog_of(const std::vector<std::map<char, std::int64_t>>& shares) {
    std::vector<Holder> holders;
    for (const auto& share : shares) {
      std::vector<ManifestEntry> entries;
      std::size_t pieces = 0;
      for (const auto& [name, size] : share) {
        entries.push_back({{name}, DType::u8, {size << 20}, Slice::whole({size << 20})});
        pieces += static_cast<std::size_t>(size);
      }
      const auto rank = static_cast<int>(holders.size());
      holders.push_back({rank,
                         contact_of(rank),
                         "",
                         {{1, Manifest::lay_out(entries), std::vector<Digest>(pieces)}}});
    }
    return Catalog(std::move(holders));
  }

  // Each bucket as its tensors, each with its root's rank or * for none: "a0 b1".
  static std::vector<std::string> plan(const Catalog& catalog, const std::vector<int>& ranks,
                                       std::size_t bucket_mib) {
    std::vector<Receiver> receivers;
    receivers.reserve(ranks.size());
    for (const int rank : ranks) receivers.push_back({rank, contact_of(rank), 0});
    std::vector<std::size_t> tensors(catalog.manifest().entries().size());
    std::iota(tensors.begin(), tensors.end(), 0);
    std::vector<std::string> words;
    for (const Cargo& cargo :
         schedule_broadcast(catalog, receivers, tensors, bucket_mib * limits::kMiB).cargoes) {
      std::string& word = words.emplace_back();
      for (const auto& [part, offset, root] : cargo.seats) {
        word += (word.empty() ? "" : " ") + catalog.manifest().entries()[part.tensor].name +
                (root == kEachRank ? "*" : std::to_string(ranks[static_cast<std::size_t>(root)]));
      }
    }
    return words;
  }
};

TEST_F(Schedules, HoldersTakeTurnsAndATensorsStretchesStayTogether) {
  const Catalog catalog = catalog_of({{{'a', 2}, {'b', 1}, {'c', 1}}, {{'d', 1}, {'e', 3}}});
  EXPECT_THAT(plan(catalog, {0, 1}, 1),
              ElementsAre("a0", "a0", "d1", "b0", "e1", "e1", "e1", "c0"));
}

TEST_F(Schedules, WhatEveryRankHoldsIsNotBroadcast) {
  EXPECT_THAT(plan(catalog_of({{{'a', 1}, {'b', 1}}, {{'a', 1}}}), {0, 1}, 2),
              ElementsAre("a* b0"));
}

TEST_F(Schedules, WhatNoReceiverHoldsComesThroughItsHostOrElseThroughAll) {
  const Catalog catalog = catalog_of({{{'a', 1}, {'b', 1}}});
  EXPECT_THAT(plan(catalog, {1, 2, 3}, 1), ElementsAre("a1", "b1"));
  EXPECT_THAT(plan(catalog, {2, 3}, 1), ElementsAre("a2", "b3"));
}

}  // namespace
}  // namespace rollcast
