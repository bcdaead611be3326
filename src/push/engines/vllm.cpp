// vLLM, with Rollcast's or checkpoint-engine's worker extension. Not every release has a weight
// version to mark, so one that is found paused may be mixed: only a whole update resumes it.
#include "base/limits.h"
#include "push/engine_claim.h"
#include "push/remote_engine.h"

namespace rollcast {
namespace {

class VllmEngine final : public RemoteEngine {
 public:
  VllmEngine(HttpClient http, EngineFacts facts)
      : RemoteEngine(std::move(http), std::move(facts)) {}

  void pause(bool partial, const Patience& patience) override {
    claim_.emplace(http());
    const Json state = http().fetch("/is_paused", patience);
    paused_by_us_ = !Fields(state, "the reply").get<bool>("is_paused");
    partial_ = partial;
    if (paused_by_us_) http().command("/pause?mode=keep", Json::object(), patience);
  }

  void take(const ZmqHandles& handles, const std::string& /*version*/,
            const Patience& patience) override {
    Json body = collective_rpc_body(handles, patience.timeout);
    body["timeout"] = nullptr;  // The update has its own.
    http().command("/collective_rpc", body, patience);
  }

  std::string publish(const std::string& version, const Patience& patience) override {
    http().command("/reset_prefix_cache?reset_running_requests=true", Json::object(), patience);
    const std::string name = set_version(version, patience);
    if (paused_by_us_ || !partial_) {
      http().command("/resume", Json::object(), patience);
    } else {
      warn(url() + " was paused before this partial update, and stays so");
    }
    return name;
  }

  void restore(const Patience& patience) override {
    if (paused_by_us_) http().command("/resume", Json::object(), patience);
  }

 private:
  std::string set_version(const std::string& version, const Patience& patience) const {
    const HttpReply reply = http().get("/weight_info", patience);
    if (reply.status == 404) return version;
    const Json info = http().successful("/weight_info", reply);
    const auto old = Fields(info, "the reply").get<std::string>("weight_version", "");
    const std::string name = version.empty() ? version_after(old) : version;
    http().command("/update_weight_version", {{"new_version", name}}, patience);
    return name;
  }

  std::optional<EngineClaim> claim_;
  bool paused_by_us_ = false;
  bool partial_ = false;
};

}  // namespace

std::shared_ptr<RemoteEngine> as_vllm(HttpClient http, const Patience& patience) {
  const Json json = http.fetch("/get_world_size", patience);
  const auto workers = Fields(json, "the reply").bounded("world_size", 1, limits::kRanks);
  return std::make_shared<VllmEngine>(std::move(http), EngineFacts{static_cast<int>(workers), ""});
}

}  // namespace rollcast
