#include "serve/model/decoder.h"

#include <algorithm>

#include "base/fail.h"
#include "rollcast/threads.h"

namespace rollcast::serve {
namespace {

// Its successor, llama_process, is missing from the older libllamas that systems still have.
int decode(llama_context* context, const llama_batch& batch) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return llama_decode(context, batch);
#pragma GCC diagnostic pop
}

}  // namespace

Decoder::Decoder(const Model& model, const Capacity& capacity) : vocab_(model.config().vocab) {
  llama_context_params params = llama_context_default_params();
  // libllama shrinks its batch to a cache that is smaller.
  params.n_ctx = static_cast<std::uint32_t>(std::max(capacity.total_tokens, kStepTokens));
  params.n_batch = params.n_ubatch = kStepTokens;
  params.n_seq_max = params.n_outputs_max = static_cast<std::uint32_t>(capacity.sequences);
  params.n_threads = params.n_threads_batch = get_num_threads();
  params.kv_unified = true;
  if (model.config().dtype == DType::f32) {  // Whoever asks for f32 wants a trainer's logprobs.
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  }
  context_.reset(llama_init_from_model(model.handle(), params));
  if (!context_) {
    fail(Code::out_of_memory,
         "libllama cannot make a cache of {} tokens ({}); lower --max-total-tokens",
         capacity.total_tokens, libllama_error());
  }
}

void Decoder::add(std::size_t sequence, std::size_t position, std::span<const Token> tokens,
                  bool wants_logits) {
  for (const Token token : tokens) {
    tokens_.push_back(token);
    positions_.push_back(static_cast<llama_pos>(position++));
    sequences_.push_back(static_cast<llama_seq_id>(sequence));
    wants_logits_.push_back(0);
  }
  wants_logits_.back() = wants_logits ? 1 : 0;
}

Matrix Decoder::run() {
  std::vector<std::int32_t> ones(tokens_.size(), 1);
  std::vector<llama_seq_id*> lists;
  lists.reserve(sequences_.size());
  for (llama_seq_id& sequence : sequences_) lists.push_back(&sequence);
  const int status =
      decode(context_.get(), {static_cast<std::int32_t>(tokens_.size()), tokens_.data(), nullptr,
                              positions_.data(), ones.data(), lists.data(), wants_logits_.data()});
  const std::int64_t rows = std::ranges::count(wants_logits_, 1);
  tokens_.clear();
  positions_.clear();
  sequences_.clear();
  wants_logits_.clear();
  if (status != 0)
    fail(Code::internal, "libllama failed with status {}: {}", status, libllama_error());
  return {.data = llama_get_logits(context_.get()), .rows = rows, .columns = vocab_};
}

void Decoder::forget(std::size_t sequence, std::size_t position) {
  llama_memory_seq_rm(llama_get_memory(context_.get()), static_cast<llama_seq_id>(sequence),
                      static_cast<llama_pos>(position), -1);
}

void Decoder::clear() { llama_memory_clear(llama_get_memory(context_.get()), true); }

}  // namespace rollcast::serve
