// Runs the model over a batch of tokens from many sequences, and keeps their key-value cache.
// One thread uses it at a time.
#pragma once

#include <llama-cpp.h>

#include <cstddef>
#include <span>
#include <vector>

#include "rollcast/sample.h"
#include "serve/model/model.h"

namespace rollcast::serve {

struct Capacity {
  std::size_t sequences;
  std::size_t sequence_tokens;
  std::size_t total_tokens;
};

class Decoder {
 public:
  static constexpr std::size_t kStepTokens = 512;

  Decoder(const Model& model, const Capacity& capacity);

  std::size_t room() const { return kStepTokens - tokens_.size(); }

  // Adds a sequence's next tokens to the step. The last gets a row of logits if `wants_logits`.
  void add(std::size_t sequence, std::size_t position, std::span<const Token> tokens,
           bool wants_logits);

  // The rows come in the order they were asked for, and last until the next call.
  Matrix run();

  // Drops the sequence's cache from `position` on.
  void forget(std::size_t sequence, std::size_t position);

  // Drops every cache and zeroes its memory: attention reads masked cells too, and 0 * NaN is NaN.
  void clear();

 private:
  llama_context_ptr context_;
  std::int64_t vocab_;
  std::vector<llama_token> tokens_;
  std::vector<llama_pos> positions_;
  std::vector<llama_seq_id> sequences_;
  std::vector<std::int8_t> wants_logits_;
};

}  // namespace rollcast::serve
