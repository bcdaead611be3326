#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "base/fail.h"
#include "base/text.h"
#include "cli/commands.h"
#include "serve/options.h"

namespace rollcast::cli {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet.
void run(const serve::Options& options) {
  // A wheel's module is linked to no libllama: the Python entry point finds one and names it here.
  const char* libllama = std::getenv("ROLLCAST_LIBLLAMA");
  if (libllama != nullptr && ::dlopen(libllama, RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    fail(Code::unavailable, "cannot load libllama from {}: {}", quote(libllama), ::dlerror());
  }
  const auto path = this_program().parent_path().parent_path() / "lib/librollcast_serve.so";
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
  command.add_option("--device", options->device, "Where the model runs");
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
                  "The most requests in one batch")
      ->check(CLI::Range(1, 128));
  command.add_option("--update-timeout", options->update_timeout_s,
                     "Seconds to wait for a silent parameter server");
  command.callback([options] { run(*options); });
}

}  // namespace rollcast::cli
