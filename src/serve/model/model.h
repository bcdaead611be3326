// A Hugging Face folder as a libllama model. Its weights hold nothing until they are loaded.
#pragma once

#include <llama-cpp.h>

#include <string>
#include <vector>

#include "serve/model/live_weights.h"
#include "serve/model/tokenizer.h"

namespace rollcast::serve {

class Model {
 public:
  Model(ModelConfig config, Vocabulary vocabulary, std::string_view device);

  const ModelConfig& config() const { return config_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  LiveWeights& weights() { return weights_; }
  llama_model* handle() const { return model_.get(); }

 private:
  ModelConfig config_;
  std::vector<ggml_tensor*> tensors_;
  llama_model_ptr model_;
  Tokenizer tokenizer_;
  LiveWeights weights_;
};

// What libllama last logged as an error on this thread, for a call that only returned failure.
std::string libllama_error();

}  // namespace rollcast::serve
