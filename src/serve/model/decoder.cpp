#include "serve/model/decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "rollcast/threads.h"

namespace rollcast::serve {
namespace {

// Rows of a step beyond one for each sequence, for scoring prompts. Each is a vocabulary of floats.
constexpr std::size_t kScoringRows = 64;

// Its successor, llama_process, is missing from the older libllamas that systems still have.
int decode(llama_context* context, const llama_batch& batch) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return llama_decode(context, batch);
#pragma GCC diagnostic pop
}

llama_seq_id id_of(std::size_t sequence) { return static_cast<llama_seq_id>(sequence); }

}  // namespace

Decoder::Decoder(const Model& model, const Capacity& capacity, Batching batching)
    : capacity_(capacity),
      invariant_(batching == Batching::invariant),
      vocab_(static_cast<std::size_t>(model.config().vocab)),
      most_rows_(std::min(capacity.sequences + kScoringRows, capacity.step_tokens)),
      padding_(capacity.sequences),
      graveyard_(padding_ + 1),
      // The spare quarter makes compaction rare.
      cells_(capacity.total_tokens + (invariant_ ? capacity.total_tokens / 4 + kFewestRows : 0)),
      lengths_(graveyard_) {
  const auto batch = static_cast<std::uint32_t>(capacity.step_tokens + kFewestRows);
  llama_context_params params = llama_context_default_params();
  // libllama shrinks its batch to a cache that is smaller.
  params.n_ctx = std::max(static_cast<std::uint32_t>(cells_), batch);
  params.n_batch = params.n_ubatch = batch;
  params.n_seq_max = static_cast<std::uint32_t>(graveyard_ + 1);
  params.n_outputs_max = static_cast<std::uint32_t>(most_rows_ + kFewestRows);
  params.n_threads = params.n_threads_batch = get_num_threads();
  params.kv_unified = true;
  if (invariant_) {  // The other attention sums in lanes, by where in the cache a cell lies.
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  } else if (model.config().dtype == DType::f32) {  // Whoever asks for f32 wants exact logprobs.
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

void Decoder::add(std::size_t sequence, std::span<const Token> tokens, std::size_t rows) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    tokens_.push_back(tokens[i]);
    positions_.push_back(static_cast<llama_pos>(lengths_[sequence]++));
    sequences_.push_back(id_of(sequence));
    wants_logits_.push_back(i + rows >= tokens.size() ? 1 : 0);
  }
  rows_ += rows;
}

std::span<float> Decoder::run() {
  const std::size_t rows = rows_;
  if (invariant_) {
    if (cells_used_ + tokens_.size() + kFewestRows > cells_) compact();
    cells_used_ += tokens_.size();
    const std::size_t missing = kFewestRows - std::min(rows, kFewestRows);
    add(padding_, std::vector<Token>(missing), missing);
  }
  std::vector<std::int32_t> ones(tokens_.size(), 1);
  std::vector<llama_seq_id*> lists;
  lists.reserve(sequences_.size());
  for (llama_seq_id& sequence : sequences_) lists.push_back(&sequence);
  const int status =
      decode(context_.get(), {static_cast<std::int32_t>(tokens_.size()), tokens_.data(), nullptr,
                              positions_.data(), ones.data(), lists.data(), wants_logits_.data()});
  reset_step();
  // The padding's cells are the last in use, so they can be used again.
  if (std::exchange(lengths_[padding_], 0) > 0)
    llama_memory_seq_rm(memory(), id_of(padding_), 0, -1);
  if (status != 0)
    fail(Code::internal, "libllama failed with status {}: {}", status, libllama_error());
  return {llama_get_logits(context_.get()), rows * vocab_};
}

void Decoder::share(std::size_t from, std::size_t to, std::size_t length) {
  truncate(to, 0);
  llama_memory_seq_cp(memory(), id_of(from), id_of(to), 0, static_cast<llama_pos>(length));
  lengths_[to] = length;
}

void Decoder::truncate(std::size_t sequence, std::size_t length) {
  if (length >= lengths_[sequence]) return;
  const auto first = static_cast<llama_pos>(length);
  if (invariant_) llama_memory_seq_cp(memory(), id_of(sequence), id_of(graveyard_), first, -1);
  llama_memory_seq_rm(memory(), id_of(sequence), first, -1);
  lengths_[sequence] = length;
}

void Decoder::clear() {
  llama_memory_clear(memory(), false);
  std::ranges::fill(lengths_, 0);
  cells_used_ = 0;
  reset_step();
}

void Decoder::scrub() {
  llama_memory_clear(memory(), true);
  clear();
}

// Takes every sequence out of the cache, and puts them back end to end.
void Decoder::compact() {
  std::vector<std::vector<std::uint8_t>> states(capacity_.sequences);
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (llama_memory_seq_pos_max(memory(), id_of(i)) < 0) continue;
    states[i].resize(llama_state_seq_get_size(context_.get(), id_of(i)));
    llama_state_seq_get_data(context_.get(), states[i].data(), states[i].size(), id_of(i));
  }
  llama_memory_clear(memory(), false);
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (!states[i].empty() &&
        llama_state_seq_set_data(context_.get(), states[i].data(), states[i].size(), id_of(i)) == 0)
      fail(Code::internal, "libllama could not compact its cache: {}", libllama_error());
  }
  cells_used_ = std::reduce(lengths_.begin(), lengths_.end()) - tokens_.size();
}

void Decoder::reset_step() {
  tokens_.clear();
  positions_.clear();
  sequences_.clear();
  wants_logits_.clear();
  rows_ = 0;
}

}  // namespace rollcast::serve
