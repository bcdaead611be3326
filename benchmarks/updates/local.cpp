#include <cstring>
#include <map>

#include "base/parallel.h"
#include "model.h"
#include "rollcast/threads.h"

namespace rollcast::bench {
namespace {

// memcpy, with one stretch for each thread: long enough for its non-temporal stores.
void plain_copy(std::span<const std::byte> from, std::span<std::byte> to) {
  const auto threads = static_cast<std::size_t>(get_num_threads());
  parallel_for(threads, [&](std::size_t i) {
    const std::size_t begin = from.size() * i / threads;
    std::memcpy(&to[begin], &from[begin], from.size() * (i + 1) / threads - begin);
  });
}

}  // namespace

Json run_local(const Settings& settings) {
  WorkerProcess worker(settings);
  Model trainer(settings);
  Model twin(settings);
  trainer.allocate();
  twin.allocate();
  write_pattern(trainer.bytes(), 0);

  ParameterServer server(*open_device("cpu"));
  const auto update = [&] { server.update("weights", worker.request()); };
  const auto step = [&] {
    server.register_checkpoint("weights", trainer.tensors(), {.pooled = true});
    update();
  };
  std::map<std::string, std::vector<double>> times = {{"first", {seconds_for(step)}}};
  for (int round = 0; round < settings.rounds; ++round) {
    times["registered"].push_back(seconds_for(update));
    times["floor"].push_back(seconds_for([&] { plain_copy(trainer.bytes(), twin.bytes()); }));
    times["from_tensors"].push_back(seconds_for([&] {
      server.unregister_checkpoint("weights");
      step();
    }));
  }
  worker.finish();
  Json result = {{"bytes", trainer.size()}, {"threads", get_num_threads()}};
  for (const auto& [name, seconds] : times) result[name] = median(seconds);
  return result;
}

}  // namespace rollcast::bench
