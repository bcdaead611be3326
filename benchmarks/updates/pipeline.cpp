// Rank 0 holds everything, so that its uploads are a stage that every bucket waits for.
#include <array>
#include <deque>
#include <future>
#include <thread>

#include "model.h"
#include "simulator/simulator.h"
#include "transport/address.h"

namespace rollcast::bench {
namespace {

using std::chrono::milliseconds;

constexpr int kRanks = 4;
constexpr int kBuckets = 64;
constexpr std::int64_t kBucketBytes = 1 << 20;

struct SlowLoader : WeightLoader {
  void load(std::span<const TensorView> /*tensors*/) override { std::this_thread::sleep_for(time); }

  milliseconds time{};
};

struct Rank {
  Rank(const std::shared_ptr<Device>& device, const Job& job)
      : server(*device, job), worker(*device) {}

  void update(milliseconds load_time) {
    loader.time = load_time;
    const auto request = [&](const ZmqHandles& handles, const std::stop_token&) {
      worker.update(handles, loader);
    };
    if (server.update("weights", request, {.bucket_bytes = kBucketBytes}).stages != 3) {
      fail(Code::internal, "the update did not take three stages");
    }
  }

  ParameterServer server;
  Worker worker;
  SlowLoader loader;
};

}  // namespace

Json run_pipeline(const Settings& settings) {
  const std::vector<std::byte> bytes(kBucketBytes);
  std::vector<TensorView> tensors;
  tensors.reserve(kBuckets);
  for (int i = 0; i < kBuckets; ++i) {
    tensors.push_back({fmt::format("layers.{}.weight", i), DType::u8, {kBucketBytes}, bytes});
  }
  std::deque<Rank> ranks;
  for (int rank = 0; rank < kRanks; ++rank) {
    const int port =
        rank > 0 ? transport::HostPort::parse(ranks[0].server.master_address(), 0).port : 0;
    const Job job{.rank = rank, .world_size = kRanks, .master_port = port, .token = "benchmark"};
    ranks.emplace_back(open_device(fmt::format("{}:{}", settings.device, rank)), job)
        .server.register_checkpoint("weights", std::span(tensors).first(rank == 0 ? kBuckets : 0));
  }
  const auto update = [&](milliseconds load_time) {
    std::deque<std::future<void>> running;
    for (Rank& rank : ranks) {
      running.push_back(std::async(std::launch::async, &Rank::update, &rank, load_time));
    }
    for (auto& one : running) one.get();
  };
  update({});

  Json cases = Json::array();
  for (const std::array<int, 3>& stage_ms :
       {std::array{40, 20, 20}, {20, 40, 20}, {20, 20, 40}, {40, 40, 40}}) {
    simulator::configure({.upload_time_per_mib = milliseconds(stage_ms[0]),
                          .broadcast_time_per_mib = milliseconds(stage_ms[1])});
    std::vector<double> times(static_cast<std::size_t>(settings.rounds));
    for (double& time : times) time = seconds_for([&] { update(milliseconds(stage_ms[2])); });
    cases.push_back({{"stage_ms", stage_ms},
                     {"seconds", median(times)},
                     {"floor", kBuckets * std::ranges::max(stage_ms) / 1000.0}});
  }
  return {{"cases", cases}};
}

}  // namespace rollcast::bench
