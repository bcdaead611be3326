// Rollcast's own server. It pauses for the write, flushes, and knows when it is mixed, all unasked.
#include "push/remote_engine.h"

namespace rollcast {
namespace {

class RollcastEngine final : public RemoteEngine {
 public:
  RollcastEngine(HttpClient http, EngineFacts facts)
      : RemoteEngine(std::move(http), std::move(facts)) {}

  void pause(bool /*partial*/, const Patience& /*patience*/) override {}

  void take(const ZmqHandles& handles, const std::string& version,
            const Patience& patience) override {
    Json body = {{"zmq_handles", handles_as_json(handles)}};
    if (!version.empty()) body["weight_version"] = version;
    reply_ = http().command("/update_weights_from_ipc", body, patience);
  }

  std::string publish(const std::string& version, const Patience& /*patience*/) override {
    return Fields(reply_, "the reply").get("weight_version", version);
  }

  void restore(const Patience& /*patience*/) override {}

  std::string_view when_mixed() const override { return "refuses requests while it is mixed"; }

 private:
  Json reply_;
};

}  // namespace

std::shared_ptr<RemoteEngine> as_rollcast(HttpClient http, const Fields& model_info) {
  return std::make_shared<RollcastEngine>(
      std::move(http), EngineFacts{1, model_info.get<std::string>("device_key")});
}

}  // namespace rollcast
