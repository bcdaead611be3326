// What the host tells the kernels, as plain data.
//
// A row is cut into chunks, each as long as one sub-group loads at once, and those into parts, each
// for one work-group. Sums are of integers, so no result depends on these sizes.
#pragma once

#include "rollcast/filter.h"
#include "rollcast/speculative.h"
#include "sampling/arithmetic.h"
#include "sampling/settings.h"

namespace rollcast::sampling::gpu {

using u32 = std::uint32_t;

enum class Stage : std::uint8_t {
  scan,    // A work-group for each part: the maxima.
  weigh,   // The same: the masses, if anything needs the whole row's.
  finish,  // A work-group for each output: the cutoff, the draw and the lists.
  spread,  // A work-group for each part: whole rows of probabilities or logits.
  judge,   // A work-group for each chain of drafts: its verdict, and the row to draw from next.
  settle,  // The same: that draw goes into the chain.
};

inline constexpr std::size_t kStages = 6;

inline constexpr u32 kOctet = 8;  // The values that a thread loads at once.
inline constexpr u32 kChunksAtOnce = 4;
inline constexpr u32 kMostThreads = 1024;

// Powers of two. A work-group has from 64 to kMostThreads threads.
struct Geometry {
  u32 width;  // Of a sub-group.
  u32 part_threads;
  u32 finish_threads;
};

struct Candidate {
  float value;
  u32 id;
};

// What `finish` leaves for `spread`.
struct Verdict {
  Mass mass;
  float cutoff;
  u32 token;
};

// Each array has a stretch for every output. None needs to start out as anything.
struct Workspace {
  Mass* masses;  // For each chunk.
  Verdict* verdicts;
  Candidate* candidates;
  u32* maxima;     // For each chunk, as keys.
  float* samples;  // For each chunk, one of its values.
  u32* counts;     // For each chunk of a row with no filter: how many are kept, and the least key.
  u32* minima;
  u32* part_maxima;
};

struct Job {
  Matrix input;
  CallSettings settings;
  bool is_probabilities;
  u32 chunks;
  u32 parts;
  u32 candidates;  // Room for each output's.
  Workspace workspace;

  SampleOutput out;
  u32 mask_cap;
  u32 top_logprobs;
  bool wants_logprobs;  // Any over the whole vocabulary.

  MatrixOutput rows_out;  // In place of `out`, unless its data is null.
  bool wants_logits;
};

// For `judge` and `settle`. The arrays are in the workspace, with a row or a value for each chain.
struct DraftJob {
  Drafts drafts;
  DraftSeeds seeds;
  Verdicts out;
  float* rows;
  std::uint64_t* row_seeds;
  std::int32_t* tokens;
  std::uint8_t* valid;
};

ROLLCAST_ANYWHERE bool is_unfiltered(const Settings& settings) {
  return !settings.greedy && !settings.has_top_k() && !settings.has_top_p() && settings.min_p == 0;
}

// Whether top-p is a share of the whole row, and not of what another filter has left.
ROLLCAST_ANYWHERE bool is_share_of_all(const Settings& settings) {
  return settings.order == FilterOrder::joint ||
         (!settings.has_top_k() &&
          (settings.order == FilterOrder::top_k_first || settings.min_p == 0));
}

ROLLCAST_ANYWHERE bool needs_masses(const Job& job, const Settings& settings) {
  return job.wants_logprobs || is_unfiltered(settings) ||
         (!settings.greedy && settings.has_top_p() && is_share_of_all(settings));
}

}  // namespace rollcast::sampling::gpu
