// `rollcast update` as checkpoint-engine's script runs: under a launcher, or with metas.
#include <algorithm>
#include <numeric>

#include "cli/commands.h"
#include "cli/update_flags.h"
#include "push/invitation.h"
#include "push/rollout.h"
#include "update/errand.h"

namespace rollcast::cli {
namespace {

using transport::Seconds;

constexpr int kDefaultParallelSize = 8;

template <typename Number>
std::vector<Number> numbers(int first, int count) {
  std::vector<Number> list(static_cast<std::size_t>(count));
  std::iota(list.begin(), list.end(), first);
  return list;
}

Metas metas_at(const std::string& url, const WaitOptions& wait) {
  const auto text = std::make_shared<std::string>();
  Errand([url, text, timeout = wait.timeout](const std::stop_token& stop) {
    const HttpClient http({url});
    const HttpReply reply = http.get("", {timeout, stop});
    if (reply.status != 200) http.successful("", reply);
    *text = reply.body;
  }).finish(transport::Wait(limits::kLongestTimeout, wait.check_cancelled));
  return within(quote(url), [&] { return Metas::from_json(*text); });
}

Metas metas_to_join(const UpdateFlags& flags, const WaitOptions& wait) {
  std::vector<Metas> several;
  several.reserve(flags.load_metas_files.size() + flags.metas_urls.size());
  for (const std::string& path : flags.load_metas_files) several.push_back(Metas::load(path));
  for (const std::string& url : flags.metas_urls) several.push_back(metas_at(url, wait));
  return Metas::merge(several);
}

// A launcher's ranks have a worker each, and the first of each instance talks to its engine.
// Without a launcher, this process feeds them all.
class Rank {
 public:
  Rank(const UpdateFlags& flags, const Job& job, UpdateOptions options)
      : flags_(flags),
        job_(job),
        options_(std::move(options)),
        instance_ranks_(
            std::min(flags.parallel_size.value_or(kDefaultParallelSize), job.world_size)),
        device_(open_device_of(job, flags.device)),
        server_(*device_, job) {}

  PushReport run() {
    const auto start = std::chrono::steady_clock::now();
    std::optional<Metas> metas;
    together([&] {
      if (flags_.joins()) {
        metas = metas_to_join(flags_, wait_);
        return;
      }
      server_.register_checkpoint(flags_.checkpoint_name,
                                  flags_.open_checkpoint().share(job_.rank, job_.world_size),
                                  {.on_progress = options_.on_progress});
    });
    const Seconds reading = std::chrono::steady_clock::now() - start;
    if (!flags_.save_metas_file.empty()) {
      const Metas gathered = server_.gather_metas(flags_.checkpoint_name, wait_);
      if (job_.rank == 0) gathered.save(flags_.save_metas_file);
    }
    const bool broadcasts = !metas && flags_.method != "p2p";
    PushReport report = update(metas, broadcasts ? job_.world_size : instance_ranks_);
    if (broadcasts && flags_.method == "all") {
      report = within("the broadcast is live, but in the second pass",
                      [&] { return update(metas, instance_ranks_); });
    }
    report.total += report.phases[static_cast<std::size_t>(Phase::read)] = reading;
    return report;
  }

 private:
  // Fails on every rank if `step` fails on one.
  void together(FunctionRef<void()> step) {
    try {
      step();
    } catch (const Error& error) {
      tell_others(error);
      throw;
    }
    hear_others();
  }

  // Ranks that come too late for this find that this one is lost.
  void tell_others(const Error& error) {
    try {
      server_.all_gather(error.what(), {limits::kPromptReply, wait_.check_cancelled});
    } catch (const Error&) {
      return;
    }
  }

  void hear_others() {
    for (int rank = 0; const std::string& failure : server_.all_gather("", wait_)) {
      if (!failure.empty()) fail(Code::unavailable, "rank {}: {}", rank, failure);
      ++rank;
    }
  }

  // Updates the workers of the first `ranks` ranks.
  PushReport update(const std::optional<Metas>& metas, int ranks) {
    UpdateOptions options = options_;
    options.ranks = numbers<int>(0, ranks);
    std::vector<Target> targets;
    if (job_.rank < ranks && job_.rank % instance_ranks_ == 0) {
      const Seconds patience(
          flags_.wait_for_engine_s.value_or(job_.world_size > 1 ? flags_.timeout_s : 0));
      const auto engine = find_engine(flags_.endpoint(flags_.endpoints[0]), wait_, patience);
      int workers = std::min(instance_ranks_, job_.world_size - job_.rank);
      if (job_.world_size == 1) {
        options.device_keys = keys_of(engine->facts());
        workers = static_cast<int>(options.device_keys->size());
      } else if (engine->facts().workers != workers) {
        fail(Code::invalid_argument,
             "{} has {} workers, and {} ranks would feed it; set --inference-parallel-size and the "
             "number of ranks to match",
             engine->url(), engine->facts().workers, workers);
      }
      targets.push_back({engine, numbers<std::size_t>(job_.rank, workers)});
    }
    return roll_out_together(targets, options, metas);
  }

  // The update itself fails on all ranks or none. The flush and the resumption are each leader's.
  PushReport roll_out_together(const std::vector<Target>& targets, const UpdateOptions& options,
                               const std::optional<Metas>& metas) {
    bool is_loaded = false;
    PushReport report;
    try {
      report = roll_out(targets, options, [&](UpdateRequest request, const UpdateOptions& given) {
        UpdateReport loaded =
            metas ? server_.update(*metas, std::move(request), given)
                  : server_.update(flags_.checkpoint_name, std::move(request), given);
        is_loaded = true;
        return loaded;
      });
    } catch (const Error& error) {
      if (is_loaded) tell_others(error);
      throw;
    }
    hear_others();
    return report;
  }

  std::vector<std::string> keys_of(const EngineFacts& facts) const {
    std::vector<std::string> keys;
    for (const WorkerName& worker : name_workers(flags_.endpoint(flags_.endpoints[0]), facts, 1)) {
      keys.push_back(worker.key_here(name_of(device_->kind())));
    }
    return keys;
  }

  const UpdateFlags& flags_;
  const Job& job_;
  UpdateOptions options_;
  WaitOptions wait_{options_.timeout, [this] { options_.on_progress({Phase::gather, 0, 0}); }};
  int instance_ranks_;
  std::shared_ptr<Device> device_;
  ParameterServer server_;
};

}  // namespace

void update_as_rank(const UpdateFlags& flags, const Job& job, UpdateOptions options,
                    FunctionRef<void(const PushReport&)> afterwards) {
  if (flags.endpoints.size() != 1 || !flags.daemons.empty()) {
    fail(Code::invalid_argument,
         "under a launcher or with metas, give one --endpoint, on this host, and no --daemon");
  }
  Rank rank(flags, job, std::move(options));
  afterwards(rank.run());
}

}  // namespace rollcast::cli
