// SGLang. It does not know when its model is mixed, so its weight version says so for it: from the
// pause to the end of a whole update, even if we are killed in between.
#include "base/limits.h"
#include "push/engine_claim.h"
#include "push/remote_engine.h"

namespace rollcast {
namespace {

constexpr std::string_view kMixed = "rollcast-mixed:";

class SglangEngine final : public RemoteEngine {
 public:
  SglangEngine(HttpClient http, EngineFacts facts, std::string info_route)
      : RemoteEngine(std::move(http), std::move(facts)), info_route_(std::move(info_route)) {}

  void pause(bool partial, const Patience& patience) override {
    claim_.emplace(http());
    const Json info = http().fetch(info_route_, patience);
    old_version_ = Fields(info, "the reply").get<std::string>("weight_version", "default");
    const bool is_mixed = old_version_.starts_with(kMixed);
    if (is_mixed && partial) {
      fail(Code::invalid_argument,
           "the weights of {} are still mixed, and only an update of every tensor mends them",
           url());
    }
    paused_by_us_ = !is_mixed;
    // Running requests go back to the queue, which lets the cache be flushed under them.
    http().command("/pause_generation", {{"mode", "retract"}}, patience);
    if (!is_mixed) set_version(std::string(kMixed) + old_version_, patience);
  }

  void take(const ZmqHandles& handles, const std::string& version,
            const Patience& patience) override {
    if (version.starts_with(kMixed)) {
      fail(Code::invalid_argument, "a version cannot start with {}", quote(kMixed));
    }
    http().command("/update_weights_from_ipc",
                   {{"zmq_handles", handles_as_json(handles)}, {"flush_cache", false}}, patience);
  }

  std::string publish(const std::string& version, const Patience& patience) override {
    const std::string_view last =
        std::string_view(old_version_).substr(old_version_.starts_with(kMixed) ? kMixed.size() : 0);
    const std::string name = version.empty() ? version_after(last) : version;
    http().command("/flush_cache", Json::object(), patience);
    resume_as(name, patience);
    return name;
  }

  void restore(const Patience& patience) override {
    if (paused_by_us_) resume_as(old_version_, patience);
  }

 private:
  void set_version(const std::string& version, const Patience& patience) const {
    http().command("/update_weight_version",
                   {{"new_version", version}, {"abort_all_requests", false}}, patience);
  }

  void resume_as(const std::string& version, const Patience& patience) const {
    set_version(version, patience);
    http().command("/continue_generation", Json::object(), patience);
  }

  std::optional<EngineClaim> claim_;
  std::string info_route_;
  std::string old_version_;
  bool paused_by_us_ = false;
};

}  // namespace

std::shared_ptr<RemoteEngine> as_sglang(HttpClient http, const Patience& patience) {
  const bool is_old = http.get("/model_info", patience).status == 404;
  const Json json = http.fetch(is_old ? "/get_server_info" : "/server_info", patience);
  const Fields info(json, "SGLang's settings");
  const auto size = [&](std::string_view key) { return info.bounded(key, 1, limits::kRanks, 1); };
  // With DP attention the replicas share the tensor-parallel ranks.
  const std::int64_t replicas = info.get("enable_dp_attention", false) ? 1 : size("dp_size");
  const auto workers =
      std::min<std::int64_t>(size("tp_size") * size("pp_size") * replicas, INT_MAX);
  const EngineFacts facts{static_cast<int>(workers), "",
                          static_cast<int>(info.bounded("base_gpu_id", 0, 1024, 0)),
                          static_cast<int>(info.bounded("gpu_id_step", 1, 1024, 1))};
  return std::make_shared<SglangEngine>(std::move(http), facts,
                                        is_old ? "/get_model_info" : "/model_info");
}

}  // namespace rollcast
