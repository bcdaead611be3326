// The server's life: listen, load, serve, and stop on a signal.
#include <spdlog/cfg/env.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cstdio>

#include "base/interrupt.h"
#include "serve/routes/routes.h"

namespace rollcast::serve {
namespace {

void start_logging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("rollcast"));
  spdlog::set_pattern("%H:%M:%S %^%l%$: %v");
  spdlog::cfg::load_env_levels("ROLLCAST_LOG");
}

// HTTP is up before the model is, so until `service` is set only /ping answers with 200.
void add_routes(HttpServer& http, const std::atomic<Service*>& service) {
  const auto with_service = [&service](Route route) -> Handler {
    return [&service, route](std::string_view body, const Client& client) {
      Service* loaded = service;
      if (loaded == nullptr) fail(Code::unavailable, "the model is still loading");
      return route(*loaded, body, client);
    };
  };
  http.get("/ping",
           [](std::string_view, const Client&) { return Response{.body = Json::object()}; });
  http.get("/health", with_service(health));
  http.get("/model_info", with_service(model_info));
  http.post("/generate", with_service(generate));
  http.post("/v1/completions", with_service(completions));
  http.post("/update_weights_from_ipc", with_service(update_weights_from_ipc));
  http.post("/weights_checker", with_service(weights_checker));
}

void run(const Options& options) {
  start_logging();
  std::optional<Service> service;
  std::atomic<Service*> published = nullptr;
  HttpServer http(options.host,
                  options.port);  // Last, so that its handlers end before the service.
  add_routes(http, published);
  http.start();

  service.emplace(options);
  const Interrupt interrupt;
  published = &*service;
  const ModelConfig& config = service->model->config();
  spdlog::info("Loaded {}: {}, {}, {} weights, {} sampler",
               quote(service->options.served_model_name), name_of(config.architecture),
               name_of(config.dtype), options.load_format == "dummy" ? "random" : "its own",
               name_of(service->backend));
  fmt::print("{}{}\n", kReadyPrefix, http.url());
  std::fflush(stdout);

  interrupt.wait();
  spdlog::info("Shutting down");
  service->updater.stop();
  service->engine.stop();
}

}  // namespace
}  // namespace rollcast::serve

void rollcast_serve(const rollcast::serve::Options& options) { rollcast::serve::run(options); }
