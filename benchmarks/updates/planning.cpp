// A mixture of experts with as many tensors as a trillion-parameter one has, each of a few bytes.
#include <deque>
#include <numeric>
#include <thread>

#include "cases.h"
#include "rollcast/parameter_server.h"
#include "transport/address.h"
#include "update/plan.h"
#include "update/routes.h"

namespace rollcast::bench {
namespace {

constexpr std::size_t kTensors = 150'000;

std::vector<TensorView> share_of(std::size_t rank, std::size_t ranks) {
  static constexpr std::array<std::byte, 8> kBytes{};
  std::vector<TensorView> tensors;
  for (std::size_t i = rank; i < kTensors; i += ranks) {
    tensors.push_back(
        {fmt::format("model.layers.{}.mlp.experts.{}.proj_{}.weight", i / 2400, i / 6 % 400, i % 6),
         DType::bf16,
         {2, 2},
         kBytes});
  }
  return tensors;
}

// What one rank works out. Returns how many tensors it would pull from a relay.
std::size_t plan(const Catalog& catalog, std::span<const Receiver> receivers) {
  std::vector<std::size_t> tensors(catalog.manifest().entries().size());
  std::iota(tensors.begin(), tensors.end(), 0);
  const Routes routes(catalog, receivers, receivers[receivers.size() / 2].rank);
  const std::size_t bucket_bytes = choose_bucket_bytes(catalog.manifest(), 32'768);
  std::size_t relayed = 0;
  for (const Bucket& bucket :
       plan_buckets(catalog.manifest(), tensors, bucket_bytes, [](std::size_t) { return true; })) {
    for (const Part& part : bucket) relayed += routes.relay_for(part.tensor) != nullptr ? 1U : 0U;
  }
  return relayed;
}

std::vector<Receiver> hosts_of(int ranks, int ranks_per_host) {
  std::vector<Receiver> receivers;
  receivers.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) {
    receivers.push_back(
        {rank, {.host = std::to_string(rank / ranks_per_host), .zmq = "simulated"}, 0});
  }
  return receivers;
}

// Real ranks, one for each of the benchmark machine's two cores.
double gather_and_plan() {
  std::deque<ParameterServer> servers;
  for (int rank = 0; rank < 2; ++rank) {
    const int port = rank > 0 ? transport::HostPort::parse(servers[0].master_address(), 0).port : 0;
    servers.emplace_back(*open_device("cpu"),
                         Job{.rank = rank, .world_size = 2, .master_port = port, .token = "bench"});
    servers.back().register_checkpoint("weights", share_of(servers.size() - 1, 2));
  }
  return seconds_for([&] {
    std::vector<std::jthread> ranks;
    ranks.reserve(servers.size());
    for (ParameterServer& server : servers) {
      ranks.emplace_back([&] { plan(*server.gather_metas("weights").catalog(), hosts_of(2, 1)); });
    }
  });
}

// From the messages of 1,024 simulated ranks.
double plan_for_many() {
  const auto receivers = hosts_of(1024, 8);
  std::vector<Bytes> said;
  for (const Receiver& rank : receivers) {
    const auto share = share_of(said.size(), receivers.size());
    const StoreRecord store{said.size(), Manifest::of(share), std::vector<Digest>(share.size())};
    said.push_back(Holder{rank.rank, rank.contact, "", {store}}.serialize());
  }
  return seconds_for([&] {
    std::vector<Holder> holders;
    std::ranges::transform(said, std::back_inserter(holders), Holder::parse);
    if (plan(Catalog(std::move(holders)), receivers) < kTensors / 2)
      fail(Code::internal, "few relays");
  });
}

}  // namespace

Json run_planning(const Settings& settings) {
  std::vector<double> gathering;
  std::vector<double> planning;
  for (int round = 0; round < settings.rounds; ++round) {
    gathering.push_back(gather_and_plan());
    planning.push_back(plan_for_many());
  }
  return {{"gather_and_plan", median(gathering)}, {"plan_for_many", median(planning)}};
}

}  // namespace rollcast::bench
