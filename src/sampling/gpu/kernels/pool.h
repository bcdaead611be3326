// The tokens of a range of keys, gathered into local memory for a work-group to select among.
#pragma once

#include "sampling/gpu/kernels/parts.h"

namespace rollcast::sampling::gpu {

inline constexpr u32 kPoolSize = 4096;
inline constexpr u32 kHotChunks = 1024;

struct PoolMemory {
  union {
    std::array<Candidate, kPoolSize> candidates;
    std::array<Mass, std::size_t{kRowBins} * kMostThreads> thread_bins;  // For histogram.h.
  };
  std::array<std::uint16_t, kHotChunks> hot_chunks;
  u32 hot_ever;  // It only grows, which saves a barrier to reset it.
  u32 hot_before;
  u32 size;
};

// All threads of the work-group make the same calls.
class Pool {
 public:
  // A barrier must follow.
  ROLLCAST_DEVICE Pool(const Group& group, const Job& job, PoolMemory& local)
      : group_(group), job_(job), local_(local) {
    if (group.thread() == 0) local.hot_ever = local.hot_before = 0;
  }

  ROLLCAST_DEVICE u32 size() const { return local_.size; }

  // It has every token from this key up. kNanKey if it lacks the likeliest.
  ROLLCAST_DEVICE u32 floor() const { return floor_; }
  ROLLCAST_DEVICE bool has_top() const { return floor_ != kNanKey; }

  ROLLCAST_DEVICE void forget() { floor_ = kNanKey; }

  // Takes the row's tokens from `low` up. False if they are too many, or look so from the samples.
  ROLLCAST_DEVICE bool gather_top(const Part& part, const Row& row, u32 low) {
    const bool fits = gather(part, row, {0, job_.chunks}, low, key_of(kInfinity), true);
    floor_ = fits ? low : kNanKey;
    return fits;
  }

  // Gives the cluster's leader all `size` tokens from `low` to `high`, which must not be
  // more than kSharedCandidates. The parts before this one have `earlier` of them.
  ROLLCAST_DEVICE void gather_range(const Cluster& cluster, const Row& row, u32 low, u32 high,
                                    u32 earlier, u32 size) {
    gather(cluster, row, cluster.run_of(job_.chunks), low, high, false);
    if (cluster.parts == 1) return;
    Candidate* all = cluster.in(job_.workspace.candidates, kSharedCandidates);
    ROLLCAST_DO_NOT_UNROLL for (u32 i = group_.thread(); i < local_.size; i += group_.size()) {
      all[earlier + i] = local_.candidates[i];
    }
    group_.cluster_barrier(cluster.parts);
    if (!cluster.leads()) return;
    if (group_.thread() == 0) local_.size = size;
    Candidate* own = &local_.candidates[group_.thread()];
    for_each_loaded<4>(
        group_.thread(), size, group_.size(), [&](u32 i) { return all[i]; },
        [&](const Candidate& one) {
          *own = one;
          own += group_.size();
        });
    group_.barrier();
  }

  // Calls `visit(candidate)` for this thread's share.
  template <typename Visit>
  ROLLCAST_DEVICE void for_each(Visit visit) const {
    ROLLCAST_DO_NOT_UNROLL for (u32 i = group_.thread(); i < local_.size; i += group_.size()) {
      visit(local_.candidates[i]);
    }
  }

 private:
  struct HotChunks {
    const std::uint16_t* chunks;
    u32 size;

    ROLLCAST_DEVICE u32 operator[](u32 i) const { return chunks[i]; }
  };

  // Reads only the chunks whose maxima reach `low`.
  ROLLCAST_DEVICE bool gather(const Part& part, const Row& row, const Run& run, u32 low, u32 high,
                              bool may_overflow) {
    const Interval wanted(low, high);
    if (group_.thread() == 0) local_.size = 0;
    ROLLCAST_DO_NOT_UNROLL for (u32 done = 0; done < run.size; done += kHotChunks) {
      const u32 counts = list_hot(part, row, {run[done], lesser(run.size - done, kHotChunks)}, low);
      const u32 estimate = (counts >> 16) * group_.width() * kOctet;
      const bool gives_up = may_overflow && estimate > kPoolSize;
      const HotChunks hot{local_.hot_chunks.data(), gives_up ? 0 : counts & 0xffff};
      for_each_chunk<2>(group_, row, hot,
                        [&](u32, u32 first, const Octet& values) { add(first, values, wanted); });
      group_.barrier();
      if (gives_up) return false;
    }
    return local_.size <= kPoolSize;
  }

  // Returns how many chunks it listed, and in the upper half how many of their samples reach `low`.
  ROLLCAST_DEVICE u32 list_hot(const Part& part, const Row& row, const Run& run, u32 low) {
    const u32 hot_before = local_.hot_before;
    const u32* maxima = part.in(job_.workspace.maxima, job_.chunks);
    const float* samples = part.in(job_.workspace.samples, job_.chunks);
    ROLLCAST_DO_NOT_UNROLL for (u32 i = group_.thread(); i < run.size; i += group_.size()) {
      const float sample = row.seen(samples[run[i]]);
      if (row.seen(value_of(maxima[run[i]])) < value_of(low)) continue;
      const u32 before = Group::add(&local_.hot_ever, sample >= value_of(low) ? 0x10001 : 1);
      local_.hot_chunks[(before - hot_before) & 0xffff] = static_cast<std::uint16_t>(run[i]);
    }
    group_.barrier();
    const u32 counts = local_.hot_ever - hot_before;
    if (group_.thread() == 0) local_.hot_before = hot_before + counts;
    return counts;
  }

  ROLLCAST_DEVICE void add(u32 first, const Octet& values, const Interval& wanted) {
    u32 found = 0;
    ROLLCAST_UNROLL for (const float value : values) found += wanted.has(value) ? 1 : 0;
    if (found == 0) return;
    u32 place = Group::add(&local_.size, found);
    if (place + found > kPoolSize) return;
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      if (wanted.has(values[i])) local_.candidates[place++] = {values[i], first + i};
    }
  }

  const Group& group_;
  const Job& job_;
  PoolMemory& local_;
  u32 floor_ = kNanKey;
};

}  // namespace rollcast::sampling::gpu
