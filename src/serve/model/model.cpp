#include "serve/model/model.h"

#include <spdlog/spdlog.h>

#include "base/fail.h"
#include "base/text.h"
#include "serve/model/accelerator.h"
#include "serve/model/metadata.h"

namespace rollcast::serve {
namespace {

thread_local std::string last_error;

void on_log(ggml_log_level level, const char* text, void* /*user*/) {
  std::string_view line = text;
  while (line.ends_with('\n')) line.remove_suffix(1);
  if (level == GGML_LOG_LEVEL_ERROR && last_error.size() < 1000) {
    last_error += (last_error.empty() ? "" : "; ") + printable(line, 300);
  }
  spdlog::debug("libllama: {}", printable(line, 1000));
}

llama_model_ptr create(const ModelConfig& config, const Vocabulary& vocabulary,
                       std::string_view device, std::vector<ggml_tensor*>& tensors) {
  llama_log_set(on_log, nullptr);
  llama_backend_init();
  std::array<ggml_backend_dev_t, 2> accelerators{find_accelerator(device), nullptr};
  llama_model_params params = llama_model_default_params();
  params.devices = accelerators.data();
  params.n_gpu_layers =
      accelerators[0] != nullptr ? static_cast<std::int32_t>(config.layers) + 1 : 0;
  params.use_extra_bufts = false;  // Repacked buffers abort on a partial write.
  const auto keep = [](ggml_tensor* tensor, void* list) {
    static_cast<std::vector<ggml_tensor*>*>(list)->push_back(tensor);
  };
  llama_model_ptr model(
      llama_model_init_from_user(make_metadata(config, vocabulary).get(), keep, &tensors, params));
  if (!model) fail(Code::unsupported, "libllama cannot make this model: {}", libllama_error());
  return model;
}

ModelConfig with_end_tokens(ModelConfig config, const std::vector<Token>& more) {
  config.end_tokens.insert(config.end_tokens.end(), more.begin(), more.end());
  return config;
}

}  // namespace

Model::Model(ModelConfig config, Vocabulary vocabulary, std::string_view device)
    : config_(with_end_tokens(std::move(config), vocabulary.end_tokens)),
      model_(create(config_, vocabulary, device, tensors_)),
      tokenizer_(std::move(vocabulary), llama_model_get_vocab(model_.get())),
      weights_(config_, tensors_) {}

std::string libllama_error() { return std::exchange(last_error, {}); }

}  // namespace rollcast::serve
