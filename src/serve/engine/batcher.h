// Advances every running request by one step of the model. One thread uses it at a time.
//
// A request runs in a slot, which is a sequence of the cache. A free slot keeps its cache, so that
// a later prompt with the same beginning starts from there.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "serve/engine/generation.h"
#include "serve/engine/text_stream.h"
#include "serve/model/decoder.h"

namespace rollcast::serve {

class Batcher {
 public:
  Batcher(const Model& model, const Capacity& capacity, SamplingBackend backend);

  bool is_idle() const;

  // False if there is no room yet. A request gets room for its longest answer, so none is evicted.
  bool admit(const std::shared_ptr<Generation>& generation);

  void step(const std::string& weight_version);

  // Running requests compute theirs again, in the next steps.
  void clear_cache();

  void fail_all(const Error& error);

 private:
  struct Running {
    std::shared_ptr<Generation> generation;
    TextStream text;
    std::size_t reused;
    bool suspect = false;  // Its last logits were not numbers.

    const GenerationRequest& request() const { return generation->request(); }
  };

  struct Slot {
    std::size_t sequence;
    std::vector<Token> tokens;
    std::size_t cached = 0;  // How many of `tokens` the model has seen.
    std::unique_ptr<Running> running;

    std::size_t claim() const;
    std::size_t generated() const { return tokens.size() - running->request().prompt.size(); }
  };

  void truncate(Slot& slot, std::size_t cached);
  std::vector<Slot*> fill_step();
  void sample_rows(const Matrix& logits, const std::vector<Slot*>& rows);
  void emit(Slot& slot, Step step);

  const Tokenizer& tokenizer_;
  Capacity capacity_;
  SamplingBackend backend_;
  Decoder decoder_;
  std::vector<Slot> slots_;
  SampleResult sampled_;
};

}  // namespace rollcast::serve
