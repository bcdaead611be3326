// The contract that every sampling back end meets.
#pragma once

#include "rollcast/filter.h"
#include "sampling/batch.h"

namespace rollcast::sampling {

enum class Filtered : std::uint8_t { probabilities, logits };

// Thread-safe, and lives as long as the process.
class Backend {
 public:
  virtual ~Backend() = default;

  // `out` has the sizes that the batch asks for.
  virtual void sample(const Batch& batch, const SampleOutput& out) const = 0;

  virtual void filter(const Batch& batch, Filtered what, MatrixOutput out) const = 0;
};

// Throws if the choice cannot read memory on `device`, or is not in this build.
const Backend& backend_for(std::optional<SamplingBackend> choice, DeviceKind device);

}  // namespace rollcast::sampling
