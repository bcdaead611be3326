#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "base/environment.h"
#include "base/fail.h"
#include "base/text.h"
#include "cli/commands.h"
#include "serve/options.h"

namespace rollcast::cli {
namespace {

constexpr const char* kApiKey = "ROLLCAST_API_KEY";
constexpr const char* kAdminKey = "SGLANG_ADMIN_API_KEY";

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet.
// A key that is empty by accident must not open the server, and CLI11 takes such a one as unset.
void refuse_empty(const char* variable_name, const std::string& key) {
  if (key.empty() && std::getenv(variable_name) != nullptr)
    fail(Code::invalid_argument, "{} is empty; give it a key, or unset it", variable_name);
}

void run(serve::Options options) {
  refuse_empty(kApiKey, options.api_key);
  refuse_empty(kAdminKey, options.admin_api_key);
  const auto package = this_program().parent_path().parent_path();
  options.jinja = {variable("ROLLCAST_PYTHON").value_or("python3"), package / "_jinja.py"};
  // A wheel's module is linked to no libllama: the Python entry point finds one and names it here.
  const char* libllama = std::getenv("ROLLCAST_LIBLLAMA");
  if (libllama != nullptr && ::dlopen(libllama, RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    fail(Code::unavailable, "cannot load libllama from {}: {}", quote(libllama), ::dlerror());
  }
  const auto path = package / "lib/librollcast_serve.so";
  void* module = ::dlopen(path.c_str(), RTLD_NOW);
  void* entry = module != nullptr ? ::dlsym(module, "rollcast_serve") : nullptr;
  if (entry == nullptr) {
    fail(Code::unavailable, "the server needs libllama: pip install \"rollcast[serve]\" ({})",
         ::dlerror());
  }
  reinterpret_cast<decltype(&rollcast_serve)>(entry)(options);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

void add_serve(CLI::App& program) {
  const auto options = std::make_shared<serve::Options>();
  CLI::App& command = *program.add_subcommand(
      "serve", "Serve a model whose weights can be replaced while it runs.");
  command.add_option("--model,--model-path", options->model, "A Hugging Face folder or hub id")
      ->required();
  command.add_option("--served-model-name", options->served_model_name,
                     "The model's name in replies; by default, --model");
  command.add_option("--host", options->host, "The address to listen on");
  command.add_option("--port", options->port, "The port to listen on; 0 picks a free one")
      ->check(CLI::Range(0, 65535));
  command.add_option(
      "--device", options->device,
      "Where libllama runs the model: cpu, cuda, xpu or npu, with an optional :INDEX");
  command.add_option("--dtype", options->dtype,
                     "auto (the config's), float32, float16 or bfloat16");
  command.add_option("--sampling-backend", options->sampling_backend, "auto, cpu or reference");
  command.add_option("--load-format", options->load_format, "dummy starts from random weights")
      ->check(CLI::IsMember({"auto", "safetensors", "dummy"}));
  command.add_option("--weight-version", options->weight_version, "The name of the first weights");
  command
      .add_option(
          "--context-length", options->context_length,
          "The most tokens in a prompt and its answer; 0 is the model's, up to --max-total-tokens")
      ->check(CLI::Range(0, 1 << 24));
  command
      .add_option("--max-total-tokens", options->max_total_tokens,
                  fmt::format("The tokens that the cache holds for all requests; 0 is {}, or "
                              "--context-length if that is more",
                              serve::kDefaultTokens))
      ->check(CLI::Range(0, 1 << 24));
  command
      .add_option("--max-running-requests", options->max_running_requests,
                  "The most samples in one batch")
      ->check(CLI::Range(1, 128));
  command
      .add_option("--max-queued-requests", options->max_queued_requests,
                  "The most samples that wait for the batch; more get status 429")
      ->check(CLI::Range(0, 16384));
  command
      .add_option("--chunked-prefill-size", options->chunked_prefill_size,
                  "The most tokens in one step; never fewer than --max-running-requests")
      ->check(CLI::Range(1, 8192));
  command
      .add_option("--sampling-mask-max-tokens", options->sampling_mask_max_tokens,
                  "The largest sampling mask; a larger one fails its request")
      ->check(CLI::Range(1, 1 << 21));
  command.add_flag("--enable-deterministic-inference", options->deterministic,
                   "Give a seeded request the same tokens and logprobs under any load");
  command.add_flag("--checkpoint-engine-wait-weights-before-ready,--wait-for-initial-weights",
                   options->wait_for_weights,
                   "Read no checkpoint, and serve nothing until an update brings every tensor");
  const CLI::Validator not_empty(
      [](const std::string& key) { return key.empty() ? "the key is empty" : ""; }, "");
  command.add_option("--api-key", options->api_key, "The bearer token that requests must carry")
      ->envname(kApiKey)
      ->check(not_empty);
  command
      .add_option("--admin-api-key", options->admin_api_key,
                  "The bearer token that the control routes need")
      ->envname(kAdminKey)
      ->check(not_empty);
  command.add_option("--update-timeout", options->update_timeout_s,
                     "Seconds to wait for a silent parameter server");
  command.callback([options] { run(*options); });
}

}  // namespace rollcast::cli
