// Verifying a draft model's tokens, so that what comes out follows the target model exactly
// (Chen and others, "Accelerating large language model decoding with speculative sampling", 2023).
#pragma once

#include "rollcast/sample.h"

namespace rollcast {

// For `requests` chains of `length` tokens.
struct Drafts {
  std::int64_t requests;
  std::int64_t length;
  std::span<const std::int64_t>
      tokens;                   // [requests, length]. One outside the vocabulary is rejected.
  Matrix draft_probabilities;   // [requests * length, vocab]
  Matrix target_probabilities;  // [requests * (length + 1), vocab]
};

struct Verdicts {
  // [requests, length + 1]: the accepted tokens, one more drawn, then -1. That one is -1 too
  // where the target has no distribution.
  std::span<std::int32_t> tokens;
  std::span<std::int32_t> accepted;  // How many would pass if each were judged alone.
  std::span<std::int32_t> emitted;   // How many came before the first rejection.
};

// As in SampleOptions, with a value for each request.
struct DraftSeeds {
  PerRow<std::uint64_t> seed;
  PerRow<std::int64_t> position = 0;
  bool independent_rows = false;
};

std::size_t workspace_bytes(const Drafts& drafts, std::optional<SamplingBackend> backend = {});

void verify_drafts(const Drafts& drafts, const DraftSeeds& seeds, const Verdicts& out,
                   const Launch& launch = {}, std::optional<SamplingBackend> backend = {});

}  // namespace rollcast
