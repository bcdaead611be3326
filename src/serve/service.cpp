#include "serve/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "transport/wait.h"
#include "update/messages.h"

namespace rollcast::serve {
namespace {

Options checked(Options options) {
  if (std::error_code ignored; !std::filesystem::is_directory(options.model, ignored)) {
    fail(Code::not_found, "the model {} is not a folder", quote(options.model));
  }
  if (!options.device.starts_with("cpu")) {
    fail(Code::unsupported, "the embedded server runs only on the CPU, not on {}",
         quote(options.device));
  }
  transport::check_timeout(transport::Seconds(options.update_timeout_s));
  protocol::check_weight_version(options.weight_version);
  if (options.served_model_name.empty()) options.served_model_name = options.model;
  return options;
}

Capacity capacity_for(const Options& options, const ModelConfig& config) {
  if (options.context_length > config.context) {
    fail(Code::invalid_argument, "--context-length is {}, and the model has {} positions",
         options.context_length, config.context);
  }
  const std::int64_t total = options.max_total_tokens > 0
                                 ? options.max_total_tokens
                                 : std::max(options.context_length, kDefaultTokens);
  const std::int64_t context =
      options.context_length > 0 ? options.context_length : std::min(config.context, total);
  if (context > total) {
    fail(Code::invalid_argument, "--context-length {} does not fit in --max-total-tokens {}",
         context, total);
  }
  return {.sequences = static_cast<std::size_t>(options.max_running_requests),
          .sequence_tokens = static_cast<std::size_t>(context),
          .total_tokens = static_cast<std::size_t>(total)};
}

std::unique_ptr<Model> load_model(const Options& options) {
  // Everything that can be refused from a file's head is, before memory is taken for the model.
  ModelConfig config = read_model_config(options.model, options.dtype);
  capacity_for(options, config);
  Vocabulary vocabulary = read_vocabulary(options.model, config.vocab);
  std::optional<Checkpoint> checkpoint;
  if (options.load_format != "dummy") checkpoint = Checkpoint::open(options.model);
  if (checkpoint && !checkpoint->warning().empty()) spdlog::warn("{}", checkpoint->warning());

  auto model = std::make_unique<Model>(std::move(config), std::move(vocabulary));
  if (checkpoint) {
    within(quote(options.model), [&] { model->weights().load(*checkpoint); });
  } else {
    model->weights().randomize();
  }
  return model;
}

}  // namespace

Service::Service(const Options& chosen)
    : options(checked(chosen)),
      device(open_device(options.device)),
      backend(choose_sampling_backend(options.sampling_backend, device->kind())),
      model(load_model(options)),
      engine(*model, capacity_for(options, model->config()), backend, options.weight_version),
      updater(engine, model->weights(), *device, transport::Seconds(options.update_timeout_s)) {}

}  // namespace rollcast::serve
