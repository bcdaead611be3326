// The verdict on one chain of draft tokens, as every back end reaches it.
#pragma once

#include "rollcast/speculative.h"
#include "sampling/philox.h"

namespace rollcast::sampling {

class Chain {
 public:
  ROLLCAST_ANYWHERE Chain(const Drafts& drafts, const DraftSeeds& seeds, std::size_t request)
      : drafts_(drafts),
        seeds_(seeds),
        request_(request),
        length_(static_cast<std::size_t>(drafts.length)) {}

  ROLLCAST_ANYWHERE std::size_t draft_row(std::size_t i) const { return request_ * length_ + i; }
  ROLLCAST_ANYWHERE std::size_t target_row(std::size_t i) const { return draft_row(i) + request_; }

  // False after a whole chain, or for a padded draft.
  ROLLCAST_ANYWHERE bool has_token(std::size_t i) const {
    return i < length_ && token(i) >= 0 && token(i) < drafts_.target_probabilities.columns;
  }

  // For the token that follows the accepted ones.
  ROLLCAST_ANYWHERE std::uint64_t last_seed() const { return random(length_); }

  // Writes all of the verdict but that token, and returns its place. `read(matrix, row, id)` gives
  // a probability.
  template <typename Read>
  ROLLCAST_ANYWHERE std::size_t judge(const Verdicts& out, Read read) const {
    std::size_t emitted = length_;
    std::int32_t accepted = 0;
    for (std::size_t i = 0; i < length_; ++i) {
      const auto id = static_cast<std::size_t>(token(i));
      const float uniform = static_cast<float>(random(i) >> 40) * 0x1p-24F;
      if (has_token(i) && uniform * read(drafts_.draft_probabilities, draft_row(i), id) <
                              read(drafts_.target_probabilities, target_row(i), id)) {
        ++accepted;
      } else if (i < emitted) {
        emitted = i;
      }
    }
    out.accepted[request_] = accepted;
    out.emitted[request_] = static_cast<std::int32_t>(emitted);
    for (std::size_t i = 0; i <= length_; ++i) {
      out.tokens[target_row(i)] = i < emitted ? static_cast<std::int32_t>(token(i)) : -1;
    }
    return emitted;
  }

 private:
  ROLLCAST_ANYWHERE std::int64_t token(std::size_t i) const { return drafts_.tokens[draft_row(i)]; }

  // The high half of the stream keeps these numbers apart from those that drew the drafts.
  ROLLCAST_ANYWHERE std::uint64_t random(std::size_t i) const {
    return random_bits(seeds_.seed[request_], static_cast<std::uint64_t>(seeds_.position[request_]),
                       (i + 1) << 32 | (seeds_.independent_rows ? request_ : 0));
  }

  const Drafts& drafts_;
  const DraftSeeds& seeds_;
  std::size_t request_;
  std::size_t length_;
};

// What the target has more of than the draft. A NaN stays one.
ROLLCAST_ANYWHERE float excess_of(float target, float draft) {
  return target - draft < 0 ? 0 : target - draft;
}

}  // namespace rollcast::sampling
