#include "model.h"

namespace rollcast::bench {

Json run_on_device(const Settings& settings) {
  WorkerProcess worker(settings);
  const auto device = open_device(settings.device);
  Model files(settings);
  Model trainer(settings);
  files.allocate();
  trainer.allocate(settings.device);
  write_pattern(files.bytes(), 0);
  const Pin pin = device->pin(files.bytes(), true);
  const auto upload = [&] {
    device->copy(Direction::to_device, {{{trainer.bytes().data(), files.bytes()}}});
  };
  upload();

  ParameterServer server(*device);
  Timings times;
  const auto update = [&](const std::string& name) {
    const UpdateReport report = server.update("weights", worker.request());
    if (report.delivery != (device->kind() == DeviceKind::cpu ? "host" : "direct"))
      fail(Code::internal, "the weights went by {}", report.delivery);
    times.add(name + "_pause", report.paused.count());
    times.add(name + "_stage", report.phases[static_cast<std::size_t>(Phase::stage)].count());
  };
  const auto step = [&](const std::string& name, const Model& model, bool keep_on_device) {
    times.time(name, [&] {
      server.register_checkpoint("weights", model.tensors(),
                                 {.pooled = true, .keep_on_device = keep_on_device});
      update(name);
    });
  };
  step("first", files, false);
  for (int round = 0; round < settings.rounds; ++round) {
    times.time("floor", upload);
    times.time("registered", [&] { update("registered"); });
    server.unregister_checkpoint("weights");
    step("on_device", trainer, true);
    server.unregister_checkpoint("weights");
    step("through_host", trainer, false);
  }
  worker.finish();
  return times.medians_with({{"bytes", files.size()}, {"model", device->model()}});
}

}  // namespace rollcast::bench
