#include <map>

#include "model.h"
#include "rollcast/threads.h"

namespace rollcast::bench {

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
