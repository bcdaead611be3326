// Advances every running sample by one step of the model. One thread uses it at a time.
#pragma once

#include <string>

#include "serve/engine/slots.h"

namespace rollcast::serve {

struct BatchSettings {
  Capacity capacity;
  Batching batching;
  SamplingBackend backend;
};

class Batcher {
 public:
  Batcher(const Model& model, const BatchSettings& settings, Metrics& metrics);

  Slots& slots() { return slots_; }

  // Some sample is running.
  void step(const std::string& weight_version);

  // Running samples compute theirs again, in the next steps.
  void clear_cache() { decoder_.clear(); }

 private:
  bool deliver(std::span<const Row> rows, const std::string& weight_version,
               std::chrono::duration<double> time_per_row);

  Metrics& metrics_;
  Decoder decoder_;
  Slots slots_;
  Scorer scorer_;
};

}  // namespace rollcast::serve
