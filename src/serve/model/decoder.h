// Runs the model over a batch of tokens from many sequences, and keeps their key-value cache.
// One thread uses it at a time.
#pragma once

#include <llama-cpp.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "serve/model/model.h"

namespace rollcast::serve {

// Whether a token's logits may depend, in their last bits, on what else runs and has run.
//
// libllama's CPU kernels add in an order that depends on three things, and `invariant` fixes each:
//  - A product with very few rows has a kernel of its own. So a step is padded to kFewestRows.
//  - Attention goes by tiles in a step of 64 tokens or more. So steps stay under that.
//  - Attention visits a sequence's cells in the cache's order. So a freed cell is buried, not used
//    again, which keeps that the order of their positions. A full cache is compacted.
enum class Batching : std::uint8_t { fastest, invariant };

struct Capacity {
  std::size_t sequences;
  std::size_t sequence_tokens;
  std::size_t total_tokens;  // Of all sequences, with a shared token counted for each.
  std::size_t step_tokens;   // No fewer than `sequences`.
};

class Decoder {
 public:
  static constexpr std::size_t kFewestRows = 4;
  static constexpr std::size_t kInvariantStepTokens = 63 - kFewestRows;

  Decoder(const Model& model, const Capacity& capacity, Batching batching);

  // What the step can still take.
  std::size_t room() const { return capacity_.step_tokens - tokens_.size(); }
  std::size_t room_for_rows() const { return most_rows_ - rows_; }

  // How many of the sequence's tokens are in the cache or in the step.
  std::size_t length(std::size_t sequence) const { return lengths_[sequence]; }

  // Adds a sequence's next tokens to the step. The last `rows` of them get logits.
  void add(std::size_t sequence, std::span<const Token> tokens, std::size_t rows);

  // The rows come in the order they were asked for, and last until the next call.
  std::span<float> run();

  // These three are for between steps. `to` becomes the start of `from`, at no cost in memory.
  void share(std::size_t from, std::size_t to, std::size_t length);
  void truncate(std::size_t sequence, std::size_t length);
  void clear();
  // Also zeroes the memory, which is slow: attention can read masked cells too, and 0 * NaN is NaN.
  void scrub();

 private:
  llama_memory_t memory() const { return llama_get_memory(context_.get()); }
  void compact();
  void reset_step();

  Capacity capacity_;
  bool invariant_;
  std::size_t vocab_;
  std::size_t most_rows_;
  std::size_t padding_;    // The sequence that pads steps.
  std::size_t graveyard_;  // The sequence that holds freed cells.
  std::size_t cells_;
  std::size_t cells_used_ = 0;  // Buried ones too.
  std::vector<std::size_t> lengths_;
  llama_context_ptr context_;

  std::vector<llama_token> tokens_;
  std::vector<llama_pos> positions_;
  std::vector<llama_seq_id> sequences_;
  std::vector<std::int8_t> wants_logits_;
  std::size_t rows_ = 0;
};

}  // namespace rollcast::serve
