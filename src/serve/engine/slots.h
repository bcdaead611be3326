// Which sample runs in which sequence of the cache, and what goes into the next step.
// One thread uses it at a time.
//
// A sample starts from the longest beginning that any slot has cached, and waits for one that
// another is about to compute. So the samples of a prompt share one prefill, whether they came in
// one request or in many. A free slot keeps its cache for this, until its room is needed.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "serve/engine/scoring.h"
#include "serve/model/decoder.h"

namespace rollcast::serve {

class Slots {
 public:
  struct Step {
    std::vector<Row> rows;
    std::vector<Sequence*> rowless;  // They have tokens in the step, and no row.
    bool has_prefill = false;
  };

  Slots(Decoder& decoder, const Capacity& capacity);

  std::vector<Sequence*> running();

  // Readies the cache for a step. Samples come from the front of `queue` while there is room. When
  // those that run have outgrown the cache, the shortest go back there, to be computed again.
  void balance(std::deque<Sequence>& queue);

  // Frees the slots of samples that have ended or were cancelled.
  void sweep();

  // Fills the decoder's step, from `candidates`: first a token of each that is decoding, so that
  // no prompt stalls it, and then prompts in the order of their admission, so that none starves.
  Step plan(std::span<Sequence* const> candidates);

 private:
  struct Slot {
    std::size_t index;
    std::vector<Token> tokens;  // The cache has the first `cached(slot)` of them.
    std::optional<Sequence> sequence;
    std::size_t admitted = 0;
  };

  std::size_t cached(const Slot& slot) const { return decoder_.length(slot.index); }
  std::size_t pending(const Slot& slot) const { return slot.tokens.size() - cached(slot); }
  bool admit(Sequence& sequence);
  void reuse_for(Slot& slot);

  Decoder& decoder_;
  std::size_t total_tokens_;
  std::vector<Slot> slots_;
  std::size_t admissions_ = 0;
};

}  // namespace rollcast::serve
