// Updates that are staged first, and so cross the network as deltas.
#include <sys/resource.h>

#include <mutex>

#include "checkpoint/delta/codec.h"
#include "update/plan.h"
#include "update/ranks.h"
#include "update/staging/claims.h"
#include "update/staging/mirror.h"
#include "update/staging/pace.h"

namespace rollcast {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

// Rank 0 trains, and the others receive.
class Training {
 public:
  Training(const Fabric& fabric, std::string_view hosts) : ranks(fabric, hosts) {
    for (int rank = 1; std::cmp_less(rank, hosts.size()); ++rank) options.ranks.push_back(rank);
  }

  // Changes about one byte in a thousand, and keeps the version before.
  std::string step() {
    for (auto& [name, bytes] : weights.bytes) {
      for (auto at = random_() % 2000; at < bytes.size(); at += 1 + random_() % 2000) {
        bytes[at] ^= std::byte{1} << random_() % 8;
      }
    }
    const bool is_odd = ++steps_ % 2 == 1;
    const std::string name = is_odd ? "odd" : "even";
    for (ParameterServer& server : ranks.servers) {
      if (std::ranges::count(server.checkpoints(), name) > 0) server.unregister_checkpoint(name);
      const bool trains = &server == &ranks.servers.front();
      server.register_checkpoint(name, trains ? weights.views : std::vector<TensorView>(),
                                 {.pooled = true, .second_pool = is_odd});
    }
    return name;
  }

  // Returns how many copies of the model crossed the network.
  double send(const std::string& name) {
    EXPECT_THAT(ranks.update(name, options), Each("ok"));
    EXPECT_EQ(ranks.who_has(weights), "n" + std::string(options.ranks.size(), 'y'));
    return static_cast<double>(ranks.report.network_bytes) / static_cast<double>(weights.size());
  }

  Ranks ranks;
  Weights weights{1, layered_model()};
  UpdateOptions options{.stage_first = true};

 private:
  std::mt19937_64 random_{9};
  int steps_ = 0;
};

class EveryFabricsStaging : public testing::TestWithParam<Fabric> {};

INSTANTIATE_TEST_SUITE_P(, EveryFabricsStaging, every_fabric(), testing::PrintToStringParamName());

TEST_P(EveryFabricsStaging, EachHostGetsTheFirstVersionWholeAndTheNextAsADelta) {
  Training training(GetParam(), "abbcd");
  const double hosts = GetParam().is_networked() ? 3 : 0;
  EXPECT_EQ(training.send(training.step()), hosts);
  EXPECT_EQ(training.ranks.report.saved_bytes, 0);
  const std::string name = training.step();
  EXPECT_LE(training.send(name), hosts / 50);
  EXPECT_EQ(training.ranks.report.saved_bytes + training.ranks.report.network_bytes,
            hosts * static_cast<double>(training.weights.size()));
  EXPECT_EQ(training.send(name), 0);
}

TEST(Staging, AChainOfTwoHundredDeltasEndsBitIdentical) {
  Training training({"zmq"}, "ab");
  training.send(training.step());
  for (int step = 0; step < 200 && !HasFailure(); ++step) {
    EXPECT_LT(training.send(training.step()), 0.02);
  }
}

TEST(Staging, WhoeverLacksTheBaseGetsTheWholeVersion) {
  Training training({"zmq"}, "abc");
  training.send(training.step());
  training.ranks.servers[1].release();
  EXPECT_NEAR(training.send(training.step()), 1, 0.02);
  training.step();  // The holder drops the base with the step after this.
  EXPECT_NEAR(training.send(training.step()), 2, 1e-4);
  training.options.deltas = false;
  EXPECT_EQ(training.send(training.step()), 2);
  training.options.deltas = true;
  EXPECT_LT(training.send(training.step()), 0.04);
}

TEST(Staging, EveryHostHasEverythingBeforeAnyEngineIsAsked) {
  Training training({"zmq"}, "abc");
  Ranks& ranks = training.ranks;
  const std::string name = training.step();
  std::once_flag once;
  const auto outcomes = ranks.all([&](std::size_t rank) {
    const auto request = [&, rank](const ZmqHandles& handles, const std::stop_token& stop) {
      std::call_once(once, [&] { ranks.servers[0].unregister_checkpoint(name); });
      ranks.request(rank, ranks.engines[rank])(handles, stop);
    };
    ranks.servers[rank].update(name, request, training.options);
  });
  EXPECT_THAT(outcomes, Each("ok"));
  EXPECT_EQ(ranks.who_has(training.weights), "nyy");
}

TEST(Staging, AFetchThatStopsHalfwayAsksNoEngineAndSpoilsNothing) {
  Training training({"zmq"}, "abc");
  training.send(training.step());
  const std::string name = training.step();
  UpdateOptions failing = training.options;
  failing.on_progress = [](const Progress& progress) {
    if (progress.phase == Phase::fetch && progress.bytes_done > 0) throw std::runtime_error("stop");
  };
  EXPECT_THAT(training.ranks.update(name, failing),
              Each(AllOf(HasSubstr("while fetching the weights: stop"), HasSubstr("untouched"))));
  for (const TestEngine& engine : training.ranks.engines) EXPECT_TRUE(engine.events.empty());
  EXPECT_LT(training.send(name), 0.04);
}

TEST(Staging, AHostWithNoRoomForAMirrorGetsTheWeightsDuringThePause) {
  Training training({"zmq"}, "ab");
  const std::string name = training.step();
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  // It bounds new shared memory too.
  const rlimit tight{training.weights.size() / 2, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &tight), 0);
  EXPECT_EQ(training.send(name), 1);
  EXPECT_EQ(training.send(name), 1);  // A mirror would have spared this one.
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &usual), 0);
}

TEST(Staging, RanksMustAgreeOnIt) {
  Training training({"zmq"}, "ab");
  const std::string name = training.step();
  const auto outcomes = training.ranks.all([&](std::size_t rank) {
    training.ranks.servers[rank].update(name, nullptr, {.stage_first = rank == 0});
  });
  EXPECT_THAT(outcomes, Each(HasSubstr("the staged update of")));
}

TEST(Mirror, ADeltaOnTheWrongBaseOrAppliedTwiceIsCaughtAndTheCutIsForgotten) {
  // Minus zero, and two NaNs.
  const std::vector<std::uint16_t> special = {0x8000, 0x7fc1, 0xffff};
  std::vector<Bytes> versions(3, Bytes(4096));
  for (std::size_t i = 0; i < 3; ++i) std::memcpy(&versions[i][100 * i], special.data(), 6);
  const Manifest manifest = Manifest::lay_out({{"w", DType::bf16, {2048}, Slice::whole({2048})}});
  const Catalog catalog({Holder{0, {}, {}, {{1, manifest}}}});
  const Cutting cutting = Cutting::of(catalog, everything_in(manifest));
  Mirror mirror;
  mirror.lay_out(cutting);
  const auto patching = [&](std::size_t from, std::size_t to) {
    return [&, from, to] {
      mirror.patch(
          0, from == to ? versions[to] : delta::encode(DType::bf16, versions[from], versions[to]),
          {{to, 0}, digest_of(versions[to])});
    };
  };
  EXPECT_THAT(patching(0, 1), Fails(Code::corrupt, "bytes, not 4096"));
  for (const auto& [from, to] : {std::pair<std::size_t, std::size_t>{0, 1}, {2, 0}}) {
    patching(0, 0)();
    patching(0, 1)();
    EXPECT_EQ(mirror.read(0), versions[1]);
    EXPECT_THAT(patching(from, to), Fails(Code::corrupt, ""));
    EXPECT_FALSE(mirror.content_of(0));
  }
}

TEST(Pace, DeltasGetATrialAndGoOnUnlessTheyAreClearlySlower) {
  constexpr std::size_t kBytes = 64 << 20;
  const auto after_a_trial = [&](double dense_rate) {
    Pace pace(dense_rate * kBytes, 16 * kBytes);
    pace.count(kBytes - 1, 0, transport::Seconds(1));
    EXPECT_TRUE(pace.favours_deltas());
    pace.count(1, 0, {});
    return pace.favours_deltas();
  };
  EXPECT_TRUE(after_a_trial(0));
  EXPECT_TRUE(after_a_trial(1.2));
  EXPECT_FALSE(after_a_trial(1.3));

  Pace slower_now(10.0 * kBytes, kBytes);
  slower_now.count(kBytes, 0, transport::Seconds(1));
  EXPECT_FALSE(slower_now.favours_deltas());
  slower_now.count(0, kBytes, transport::Seconds(4));
  EXPECT_TRUE(slower_now.favours_deltas());
  EXPECT_EQ(slower_now.dense_rate(), kBytes / 4.0);
}

TEST(Roles, HostsThatLackTheSameFromTheSameBasesFormAChainAndTheirRanksShare) {
  // Each rank's host, what it lacks, and its bases.
  const std::vector<std::string> ranks = {"ax0", "ax0", "by0", "bx0", "cx1", "d-0", "ex0", "cx0"};
  std::vector<Receiver> receivers;
  std::vector<Bytes> said;
  for (const std::string& one : ranks) {
    receivers.push_back({static_cast<int>(said.size()), {{one[0]}}, 0});
    const Claim claim{{static_cast<std::byte>(one[1])}, static_cast<std::uint64_t>(one[2])};
    said.push_back(one[1] == '-' ? Bytes() : claim.serialize());
  }
  std::vector<std::string> roles;
  for (const int rank : {0, 1, 2, 3, 4, 6, 7}) {
    const Role role = Role::of(rank, receivers, said);
    roles.push_back((role.lender ? "maps " + std::to_string(role.lender->rank) : "") +
                    (role.upstream ? "asks " + std::to_string(role.upstream->rank) : "") +
                    (role.has_follower ? ">" : ""));
  }
  EXPECT_THAT(roles, testing::ElementsAre(">", "maps 0", "", "asks 0>", "", "asks 3", "maps 4"));
}

}  // namespace
}  // namespace rollcast
