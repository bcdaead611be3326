// Ranks that hold shards, and workers that want slices.
#include "update/boxes.h"
#include "update/ranks.h"

namespace rollcast {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

// Wants boxes by name, and keeps what comes.
struct Picker : WeightLoader {
  using Key = std::pair<std::string, Slice>;

  std::vector<Want> check(const Offer& offer) override {
    got.clear();
    std::vector<Want> wants;
    for (const auto& [name, box] : boxes) {
      const auto& entries = offer.manifest.entries();
      const auto at = std::ranges::find(entries, name, &ManifestEntry::name) - entries.begin();
      wants.push_back({static_cast<std::size_t>(at), box});
    }
    return wants;
  }

  void load(std::span<const TensorView> tensors) override {
    for (const TensorView& t : tensors) {
      const Slice box = t.shard ? Slice{t.shard->offsets, t.shape} : Slice::whole(t.shape);
      got[{t.name, box}] = bytes_of(t);
    }
  }

  bool has_its_part_of(const Weights& weights) const {
    std::map<Key, std::vector<std::byte>> due;
    for (const auto& [name, box] : boxes) {
      due[{name, box}] = values_in(*std::ranges::find(weights.views, name, &TensorView::name), box);
    }
    return got == due;
  }

  std::vector<Key> boxes;
  std::map<Key, std::vector<std::byte>> got;
};

class EveryFabricsShards : public testing::TestWithParam<Fabric> {
 protected:
  static std::vector<std::string> send(Ranks& ranks, const std::string& name,
                                       std::vector<Picker>& pickers, const UpdateOptions& options) {
    return ranks.all([&](std::size_t rank) {
      const auto report =
          ranks.servers[rank].update(name, ranks.request(rank, pickers[rank]), options);
      if (rank == 0) ranks.report = report;
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, EveryFabricsShards, every_fabric(), testing::PrintToStringParamName());

Shapes random_shapes(std::mt19937_64& random) {
  constexpr std::array kTypes = {DType::u8, DType::bf16, DType::f32, DType::c64, DType::f8_e4m3};
  Shapes shapes;
  for (int i = 0; i < 12; ++i) {
    Shape shape(random() % 5);
    for (std::int64_t& extent : shape) extent = up_to(random, 9);
    shapes.emplace_back("t" + std::to_string(i), kTypes[random() % kTypes.size()], shape);
  }
  return shapes;
}

Picker random_picker(std::mt19937_64& random, const Weights& weights) {
  Picker picker;
  for (const TensorView& tensor : weights.views) {
    for (auto left = random() % 3; left > 0; --left) {
      picker.boxes.emplace_back(tensor.name, random_box(random, tensor.shape));
    }
  }
  return picker;
}

// The seed decides the layout. Some shards are on two ranks.
void register_shards(Ranks& ranks, const std::string& name, const Weights& weights,
                     std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::vector<TensorView>> shares(ranks.servers.size());
  for (const TensorView& tensor : weights.views) {
    for (const Slice& box : random_tiling(random, tensor.shape)) {
      const std::size_t rank = random() % shares.size();
      shares[rank].push_back(shard_of(tensor, box));
      if (random() % 4 == 0) shares[(rank + 1) % shares.size()].push_back(shard_of(tensor, box));
    }
  }
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    ranks.servers[rank].register_checkpoint(name, shares[rank]);
  }
}

void change_some(std::mt19937_64& random, Weights& weights) {
  for (auto& [name, bytes] : weights.bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += 1 + random() % 200) bytes[at] ^= std::byte{1};
  }
}

TEST_P(EveryFabricsShards, AnyTilingReachesAnyBoxesAndSoDoesTheDeltaAfterIt) {
  Ranks ranks(GetParam(), "abbc");
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Shapes shapes = random_shapes(random);
    if (seed < 2) shapes.emplace_back("several pieces", DType::f32, Shape{3, 701, 333});
    Weights weights(static_cast<int>(seed), shapes);
    std::vector<Picker> pickers(4);
    for (Picker& picker : pickers) picker = random_picker(random, weights);
    if (seed % 4 == 0) pickers[3] = pickers[2] = pickers[1];

    for (const char* step : {"a", "b"}) {
      const std::string name = step + std::to_string(seed);
      register_shards(ranks, name, weights, seed);
      ASSERT_THAT(send(ranks, name, pickers, {.stage_first = seed % 2 == 1, .deltas = true}),
                  Each("ok"));
      for (const Picker& picker : pickers) EXPECT_TRUE(picker.has_its_part_of(weights));
      change_some(random, weights);
    }
  }
}

TEST_P(EveryFabricsShards, FourWorkersFetchOnlyWhatTheyKeepOfTwoShards) {
  const Weights weights(
      1, {{"columns", DType::bf16, {515, 1024}}, {"rows", DType::bf16, {1024, 515}}});
  Ranks ranks(GetParam(), "abcdef");
  std::vector<Picker> pickers(6);
  for (std::int64_t rank = 0; rank < 6; ++rank) {
    std::vector<TensorView> share;
    if (rank < 2) {
      share = {shard_of(weights.views[0], {{258 * rank, 0}, {258 - rank, 1024}}),
               shard_of(weights.views[1], {{512 * rank, 0}, {512, 515}})};
    }
    ranks.servers[static_cast<std::size_t>(rank)].register_checkpoint("w", share);
    pickers[static_cast<std::size_t>(rank)].boxes = {
        {"columns", {{0, 256 * (rank - 2)}, {515, 256}}},
        {"rows", {{256 * (rank - 2), 0}, {256, 515}}}};
  }
  ASSERT_THAT(send(ranks, "w", pickers, {.ranks = {2, 3, 4, 5}}), Each("ok"));
  for (const Picker& picker : std::span(pickers).subspan(2)) {
    EXPECT_TRUE(picker.has_its_part_of(weights));
  }
  EXPECT_EQ(ranks.report.bytes, 2 * 2 * 256 * 515);
  EXPECT_EQ(ranks.report.network_bytes, GetParam().is_networked() ? 4 * ranks.report.bytes : 0);
}

TEST(Shards, ThatOverlapLeaveAGapOrDisagreeAreRefusedBeforeTheEngineHearsOfIt) {
  const Weights weights(1, {{"w", DType::f32, {4, 6}}});
  const Weights other(2, {{"w", DType::f32, {4, 6}}});
  const Weights wider(1, {{"w", DType::f32, {4, 7}}});
  const Slice left{{0, 0}, {4, 3}};
  const std::vector<std::pair<TensorView, std::string>> cases = {
      {shard_of(weights.views[0], {{3, 2}, {1, 4}}),
       "the shards of 'w' overlap: rank 0 has [4, 3] at [0, 0], and rank 1 has [1, 4] at [3, 2]"},
      {weights.views[0], "the shards of 'w' overlap"},
      {shard_of(weights.views[0], {{0, 4}, {4, 2}}), "leave a gap: they have 80 of the 96 bytes"},
      {shard_of(other.views[0], left), "ranks 0 and 1 hold different tensors named 'w'"},
      {shard_of(wider.views[0], {{0, 3}, {4, 4}}), "F32 [4, 6] and F32 [4, 7]"}};
  Ranks ranks({"zmq"}, "ab");
  for (const auto& [second, cause] : cases) {
    ranks.servers[0].register_checkpoint(cause, std::vector{shard_of(weights.views[0], left)});
    ranks.servers[1].register_checkpoint(cause, std::vector{second});
    EXPECT_THAT(ranks.update(cause), Each(AllOf(HasSubstr(cause), HasSubstr("untouched"))));
    for (const TestEngine& engine : ranks.engines) EXPECT_THAT(engine.events, testing::IsEmpty());
  }
}

TEST(Shards, MustLieWithinTheirTensorAndHaveWholeValues) {
  ParameterServer server(*tested_device());
  const std::vector<std::byte> bytes(4);
  const auto registering = [&](DType dtype, const Shape& shape, const Shard& shard) {
    return [&server, view = TensorView{"w", dtype, shape, bytes, nullptr, nullptr, shard}] {
      server.register_checkpoint("c", {&view, 1});
    };
  };
  EXPECT_THAT(registering(DType::u8, {4}, {{5}, {8}}), Fails(Code::invalid_argument, "within"));
  EXPECT_THAT(registering(DType::u8, {4}, {{0, 0}, {8}}), Fails(Code::invalid_argument, "within"));
  EXPECT_THAT(registering(DType::f4, {8}, {{8}, {16}}), Fails(Code::unsupported, "packed"));
  EXPECT_THAT(server.checkpoints(), testing::IsEmpty());
}

TEST(Shards, SurviveInSavedMetasAndReachAnEngineThatKeepsAPart) {
  const Weights weights(1, {{"w", DType::f32, {4, 6}}});
  Ranks trainers({"zmq"}, "ab");
  for (const std::int64_t rank : {0, 1}) {
    trainers.servers[static_cast<std::size_t>(rank)].register_checkpoint(
        "c", std::vector{shard_of(weights.views[0], {{2 * rank, 0}, {2, 6}})});
  }
  const Metas metas = trainers.gather("c");
  EXPECT_EQ(metas.manifest(), Manifest::of(weights.views));

  const auto cpu = open_device("cpu");
  const Slice part{{1, 3}, {2, 3}};
  std::vector<std::byte> memory(24);
  ResidentWeights engine(cpu);
  engine.add("w", DType::f32, {4, 6}, memory.data(), part);
  Worker worker(*cpu);
  ParameterServer(*cpu, {.host_id = "c"})
      .update(metas, [&](const ZmqHandles& handles, const std::stop_token&) {
        worker.update(handles, engine);
      });
  EXPECT_EQ(memory, values_in(weights.views[0], part));
}

}  // namespace
}  // namespace rollcast
