// The server's life: listen, load, serve, and stop on a signal.
#include <spdlog/cfg/env.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "base/interrupt.h"
#include "base/limits.h"
#include "serve/routes/routes.h"

namespace rollcast::serve {
namespace {

void start_logging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("rollcast"));
  spdlog::set_pattern("%H:%M:%S %^%l%$: %v");
  spdlog::cfg::load_env_levels("ROLLCAST_LOG");
}

void announce(std::string_view prefix, const HttpServer& http) {
  fmt::print("{}{}\n", prefix, http.url());
  std::fflush(stdout);
}

void describe(const Service& service) {
  const Options& options = service.options;
  const ModelConfig& config = service.model->config();
  spdlog::info("Loaded {}: {}, {}, {} weights, {} sampler", quote(options.served_model_name),
               name_of(config.architecture), name_of(config.dtype),
               options.loads_own_weights() ? "its own" : "random", name_of(service.backend));
}

void shut_down(Service& service, HttpServer& http) {
  spdlog::info("Shutting down");
  service.updater.stop();
  service.engine.stop(limits::kDrain);
  if (http.stop(limits::kDrain)) return;
  // A client that trickles its bytes holds a thread that nothing can interrupt.
  spdlog::warn("Cutting off the clients that are still connected");
  std::_Exit(0);
}

void run(const Options& options) {
  start_logging();
  std::optional<Service> service;
  std::atomic<Service*> published = nullptr;
  // Last, so that its handlers end before the service.
  HttpServer http(
      options.host, options.port,
      static_cast<std::size_t>(options.max_running_requests + options.max_queued_requests) +
          limits::kSpareConnections);
  add_routes(http, options, published);
  http.start();

  service.emplace(options);
  const Interrupt interrupt;
  published = &*service;
  describe(*service);
  if (options.wait_for_weights) {
    announce(kWaitingPrefix, http);
    while (!interrupt.has_come() && !service->engine.status().weight_version)
      std::this_thread::sleep_for(limits::kPollInterval);
  }
  if (!interrupt.has_come()) announce(kReadyPrefix, http);
  interrupt.wait();
  shut_down(*service, http);
}

}  // namespace
}  // namespace rollcast::serve

void rollcast_serve(const rollcast::serve::Options& options) { rollcast::serve::run(options); }
