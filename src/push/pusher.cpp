#include "rollcast/pusher.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "push/crew.h"
#include "push/rollout.h"
#include "update/sender.h"

namespace rollcast {
namespace {

std::vector<std::string> daemons_of(const Endpoint& endpoint) {
  if (!endpoint.daemons.empty() || !endpoint.uds.empty()) return endpoint.daemons;
  const HttpClient http(endpoint);
  if (transport::is_on_this_host(transport::resolve(http.host()))) return {};
  return {transport::HostPort{http.host(), kDaemonPort}.text()};
}

struct Site {
  Endpoint endpoint;
  std::vector<std::size_t> ranks;  // That feed its workers: 0 for ours, and the rest are daemons.
};

// Which rank feeds which worker, and so where each engine's handles come in the list of all.
struct Assignment {
  Assignment(const std::vector<Site>& sites, std::size_t ranks, const WaitOptions& wait)
      : workers(ranks) {
    for (const Site& site : sites) targets.push_back({find_engine(site.endpoint, wait), {}});
    std::size_t next_handle = 0;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      for (std::size_t i = 0; i < sites.size(); ++i) {
        const std::vector<std::size_t>& hosts = sites[i].ranks;
        const auto host = static_cast<std::size_t>(std::ranges::find(hosts, rank) - hosts.begin());
        if (host == hosts.size()) continue;
        const auto all = name_workers(sites[i].endpoint, targets[i].engine->facts(),
                                      static_cast<int>(hosts.size()));
        const std::size_t each = all.size() / hosts.size();
        for (const WorkerName& worker : std::span(all).subspan(host * each, each)) {
          workers[rank].push_back(worker);
          targets[i].handles.push_back(next_handle++);
        }
      }
    }
  }

  std::vector<Target> targets;
  std::vector<std::vector<WorkerName>> workers;
};

// The memory goes back to the pool however the push ends.
class Registration {
 public:
  Registration(ParameterServer& server, const WeightSource& weights, const RegisterOptions& options)
      : server_(server) {
    server.register_checkpoint(name, weights, options);
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() { server_.unregister_checkpoint(name); }

  const std::string name{kPushedName};

 private:
  ParameterServer& server_;
};

}  // namespace

struct Pusher::State {
  State(std::vector<Endpoint> engines, const std::string& device_name, Job network)
      : device(open_device(device_name)),
        crew(place(std::move(engines)), device, std::move(network)) {}

  // Fills in the sites, and returns the daemons.
  std::vector<std::string> place(std::vector<Endpoint> engines) {
    if (engines.empty()) fail(Code::invalid_argument, "a Pusher needs at least one engine");
    std::vector<std::string> daemons;
    for (Endpoint& endpoint : engines) {
      const auto same = [&](const Site& s) {
        return s.endpoint.url == endpoint.url && s.endpoint.uds == endpoint.uds;
      };
      if (std::ranges::any_of(sites, same)) {
        fail(Code::invalid_argument, "the engine {} is given twice", quote(endpoint.url));
      }
      std::vector<std::size_t> its_ranks;
      for (const std::string& daemon : daemons_of(endpoint)) {
        const auto at = std::ranges::find(daemons, daemon) - daemons.begin();
        if (std::cmp_equal(at, daemons.size())) daemons.push_back(daemon);
        its_ranks.push_back(static_cast<std::size_t>(at) + 1);
      }
      if (its_ranks.empty()) its_ranks.push_back(0);
      sites.push_back({std::move(endpoint), std::move(its_ranks)});
    }
    ranks = daemons.size() + 1;
    return daemons;
  }

  PushReport push(const WeightSource& weights, UpdateOptions options) {
    const WaitOptions wait{options.timeout, [&] {
                             if (options.on_progress) options.on_progress({Phase::read, 0, 0});
                           }};
    const Assignment assignment(sites, ranks, wait);  // Before the slow part.
    options.device_keys.emplace();
    for (const WorkerName& worker : assignment.workers[0]) {
      options.device_keys->push_back(worker.key_here(name_of(device->kind())));
    }
    ParameterServer& server = crew.assemble(wait.check_cancelled);

    const auto start = std::chrono::steady_clock::now();
    const std::vector<std::string>& keys = *options.device_keys;
    const Registration registration(
        server, weights,
        {.pooled = true,
         .on_progress = options.on_progress,
         .pin = std::ranges::any_of(keys, is_accelerator_key),
         .keep_on_device = ranks == 1 && std::ranges::all_of(keys, [&](const std::string& key) {
                             return key == device->key();
                           })});
    const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - start;

    const Order order{options.version, options.partial, options.bucket_bytes, options.timeout,
                      assignment.workers};
    server.all_gather(order.serialize(), wait);
    PushReport report = roll_out(
        assignment.targets, options, [&](UpdateRequest request, const UpdateOptions& given) {
          return server.update(registration.name, std::move(request), given);
        });
    report.total += report.phases[static_cast<std::size_t>(Phase::read)] = reading;
    return report;
  }

  std::unique_lock<std::mutex> take_turn() {
    std::unique_lock turn(pushing, std::try_to_lock);
    if (!turn) fail(Code::unavailable, "another push is under way; wait until it has ended");
    return turn;
  }

  std::mutex pushing;
  std::vector<Site> sites;
  std::size_t ranks = 1;
  std::shared_ptr<Device> device;
  Crew crew;
};

Pusher::Pusher(std::vector<Endpoint> engines, const std::string& device, Job network)
    : state_(std::make_unique<State>(std::move(engines), device, std::move(network))) {}

Pusher::~Pusher() = default;

void Pusher::release() {
  const auto turn = state_->take_turn();
  state_->crew.dismiss();
}

PushReport Pusher::push(const WeightSource& weights, const PushOptions& options) {
  UpdateOptions update{.version = options.version,
                       .partial = options.partial,
                       .bucket_bytes = options.bucket_bytes,
                       .timeout = options.timeout,
                       .on_progress = options.on_progress};
  check_options(update);
  const auto turn = state_->take_turn();
  try {
    return state_->push(weights, std::move(update));
  } catch (const UpdateError& error) {
    state_->crew.disband();
    throw UpdateError(error.code(), state_->crew.explain(error.what()), error.touched());
  } catch (const Error& error) {
    throw Error(error.code(), state_->crew.explain(error.what()));
  }
}

}  // namespace rollcast
