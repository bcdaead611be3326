// The tokens that a work-group selects among: those from a threshold up, or a stretch of the row.
#pragma once

#include "sampling/gpu/kernels/row.h"

namespace rollcast::sampling::gpu {

inline constexpr u32 kNearCandidates = 2048;

struct PoolMemory {
  std::array<Candidate, kNearCandidates> near;  // The rest are in the workspace.
  std::array<u32, kMostThreads> hot_chunks;
  u32 hot_ever;  // These only grow, which saves barriers to reset them.
  u32 gathered_ever;
};

// All threads of the work-group make the same calls.
class Pool {
 public:
  // A barrier must follow.
  ROLLCAST_DEVICE Pool(const Group& group, const Job& job, const Row& row, PoolMemory& local)
      : group_(group), job_(job), row_(row), local_(local) {
    if (group.thread() == 0) local.hot_ever = local.gathered_ever = 0;
  }

  ROLLCAST_DEVICE u32 size() const { return size_; }

  ROLLCAST_DEVICE void use_row(u32 begin, u32 end) {
    begin_ = begin;
    size_ = end - begin;
  }

  // Reads only the chunks whose maxima reach the threshold. If too many tokens do, the pool is the
  // whole row instead.
  ROLLCAST_DEVICE void gather(float threshold) {
    const u32* maxima = job_.workspace.maxima + std::size_t{group_.index()} * job_.chunks;
    for (u32 first = 0; first < job_.chunks; first += group_.size()) {
      const u32 chunk = first + group_.thread();
      if (chunk < job_.chunks && row_.seen(value_of(maxima[chunk])) >= threshold) {
        local_.hot_chunks[Group::add(&local_.hot_ever, 1) - hot_before_] = chunk;
      }
      group_.barrier();
      const u32 hot = local_.hot_ever - hot_before_;
      hot_before_ += hot;
      gather_from(hot, threshold);
      group_.barrier();
    }
    size_ = local_.gathered_ever - gathered_before_;
    gathered_before_ += size_;
    begin_ = kGathered;
    if (size_ > job_.candidates) use_row(0, row_.size);
  }

  // Calls `visit(candidate)` for this thread's share.
  template <typename Visit>
  ROLLCAST_DEVICE void for_each(Visit visit) const {
    u32 i = group_.thread();
    Candidate next = at(i);
    while (i < size_) {
      const Candidate now = next;
      next = at(i += group_.size());
      visit(now);
    }
  }

 private:
  static constexpr u32 kGathered = ~u32{0};

  ROLLCAST_DEVICE Candidate* far() const {
    return job_.workspace.candidates + std::size_t{group_.index()} * job_.candidates;
  }

  ROLLCAST_DEVICE Candidate at(u32 i) const {
    if (i >= size_) return {};
    if (begin_ != kGathered) return {row_[begin_ + i], begin_ + i};
    return i < kNearCandidates ? local_.near[i] : far()[i];
  }

  // Each sub-group takes two chunks at a time, and claims room for what it found in one step.
  ROLLCAST_DEVICE void gather_from(u32 hot, float threshold) {
    const u32 subs = group_.size() / group_.width();
    for (u32 i = group_.sub(); i < hot; i += 2 * subs) {
      const u32 other = i + subs < hot ? local_.hot_chunks[i + subs] : job_.chunks;
      const std::array octets = {local_.hot_chunks[i] * group_.width() + group_.lane(),
                                 other * group_.width() + group_.lane()};
      const auto values = row_.load(octets);
      const float least = row_.is_infinite ? kInfinity : threshold;
      u32 found = 0;
      ROLLCAST_UNROLL for (u32 j = 0; j < 2 * kOctet; ++j) {
        found += values[j / kOctet][j % kOctet] >= least ? 1 : 0;
      }
      const u32 through = group_.sub_scan(found);
      const bool is_last = group_.lane() == group_.width() - 1;
      u32 place = group_.sub_last(is_last ? Group::add(&local_.gathered_ever, through) : 0) -
                  gathered_before_ + through - found;
      if (found == 0 || place + found > job_.candidates) continue;
      ROLLCAST_UNROLL for (u32 j = 0; j < 2 * kOctet; ++j) {
        const float value = values[j / kOctet][j % kOctet];
        if (value < least) continue;
        const Candidate candidate{row_.is_infinite ? 0 : value,
                                  row_.first_id(octets[j / kOctet]) + j % kOctet};
        (place < kNearCandidates ? local_.near.data() : far())[place] = candidate;
        ++place;
      }
    }
  }

  const Group& group_;
  const Job& job_;
  const Row& row_;
  PoolMemory& local_;
  u32 begin_ = 0;
  u32 size_ = 0;
  u32 hot_before_ = 0;
  u32 gathered_before_ = 0;
};

}  // namespace rollcast::sampling::gpu
