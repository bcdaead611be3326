// Searches one row: by value for a cutoff, and in id order for a token.
//
// Most rows have few likely tokens. The cluster's leader gathers those into its pool, and goes on
// alone. If they are too many, the whole cluster narrows the range by passes over the row.
#pragma once

#include "sampling/gpu/kernels/guess.h"
#include "sampling/gpu/kernels/histogram.h"
#include "sampling/gpu/kernels/locate.h"

namespace rollcast::sampling::gpu {

// What stays the same for a row lies here, and not in registers, which are short.
struct SearchMemory {
  Distribution distribution;
  Total total;  // If the row was weighed.
  SelectMemory select;
  PoolMemory pool;
  HistogramMemory histogram;
  u32 located;
};

// All threads of the cluster make the same calls, until the helpers are released.
class RowSearch {
 public:
  // A barrier must follow.
  ROLLCAST_DEVICE RowSearch(const Group& group, const Job& job, SearchMemory& local)
      : group_(group),
        job_(job),
        cluster_(group, job.cluster),
        local_(local),
        selector_(group, local.select),
        pool_(group, job, local.pool) {}

  ROLLCAST_DEVICE const Cluster& cluster() const { return cluster_; }
  ROLLCAST_DEVICE void release_helpers() { cluster_.release_helpers(); }

  // The tokens from `floor` up that are within `limit`. If `limit` would admit more, only the sum
  // of the cut's two tallies means anything. A guess at a limit on mass needs the row's masses. It
  // may release the helpers.
  ROLLCAST_DEVICE Cut cut(u32 floor, const Tally& limit, bool may_guess = true) {
    const Cut found =
        from_leader(0, cluster_.leads() ? cut_among_few(floor, limit, may_guess) : Cut{});
    if (found.at.count == 0) return cut_among_many(floor, found.key, limit);
    cluster_.release_helpers();
    return found;
  }

  // Whether the pool has every token from that key up.
  ROLLCAST_DEVICE bool has_gathered(u32 key) const { return pool_.floor() <= key; }

  // Among the `count` tokens with keys from `low` to `high`, laid end to end in id order with their
  // weights or with lengths of 1: the one at `point`. It may release the helpers.
  ROLLCAST_DEVICE u32 token_at(u32 low, u32 high, u32 count, bool by_weight, Mass point) {
    const Lengths lengths{{low, high}, by_weight};
    if (has_gathered(low)) {
      const auto items = [&](u32 from, u32 to, auto visit) {
        pool_.for_each([&](const Candidate& one) {
          if (!lengths.among.has(one.value) || ~one.id - from > to - from) return;
          visit(~one.id, by_weight ? rounded(scale().weigh(one.value)) : 1);
        });
      };
      return ~selector_
                  .select(items, 0 - row().size, ~u32{0}, count, {0, 0}, {kAnyCount, point + 1})
                  .key;
    }
    measure_chunks(group_, job_, cluster_, local_.distribution, lengths);
    cluster_.release_helpers();
    return cluster_.is_released() ? 0 : token_by_masses(lengths, point);
  }

  // The same among all tokens, by the masses that the row was weighed with. For the leader.
  ROLLCAST_DEVICE u32 token_at(Mass point) {
    return token_by_masses({{local_.distribution.least(), top()}, true}, point);
  }

  // For the leader.
  ROLLCAST_DEVICE u32 first_maximum() {
    const u32* maxima = cluster_.in(job_.workspace.maxima, job_.chunks);
    const u32 key = row().is_infinite ? key_of(kInfinity) : top();
    return located({{top(), top()}, false}, 0, [&](u32 chunk) { return maxima[chunk] == key; });
  }

  // Calls `visit(candidate)` for this thread's share of the tokens from `low` up. For the leader.
  template <typename Visit>
  ROLLCAST_DEVICE void for_each_from(u32 low, Visit visit) const {
    const float least = value_of(low);
    const auto filter = [&](const Candidate& one) {
      if (one.value >= least) visit(one);
    };
    if (has_gathered(low)) return pool_.for_each(filter);
    for_each_chunk<2>(group_, row(), Run{0, job_.chunks}, [&](u32, u32 first, const Octet& values) {
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) filter({values[i], first + i});
    });
  }

 private:
  ROLLCAST_DEVICE const Row& row() const { return local_.distribution.row; }
  ROLLCAST_DEVICE const AnyScale& scale() const { return local_.distribution.scale; }
  ROLLCAST_DEVICE u32 top() const { return local_.distribution.top(); }

  ROLLCAST_DEVICE Cut from_leader(u32 slot, const Cut& own) const {
    if (cluster_.parts == 1) return own;
    Cut& shared = cluster_.in(job_.workspace.cuts, 2)[slot];
    if (cluster_.leads() && group_.thread() == 0) shared = own;
    group_.cluster_barrier(cluster_.parts);
    return cluster_.leads() ? own : shared;
  }

  ROLLCAST_DEVICE Cut cut_in_pool(u32 low, u32 high, const Tally& above, const Tally& limit) {
    const auto items = [&](u32 from, u32 to, auto visit) {
      pool_.for_each([&](const Candidate& one) {
        const u32 key = key_of(one.value);
        if (key - from <= to - from) visit(key, rounded(scale().weigh(one.value)));
      });
    };
    return selector_.select(items, low, high, pool_.size(), above, limit);
  }

  // Tries what the pool has, then two guesses, and then `floor` itself. If a threshold lets too
  // many tokens through, the cut is empty and its key is the lowest guess.
  ROLLCAST_DEVICE Cut cut_among_few(u32 floor, const Tally& limit, bool may_guess) {
    may_guess &= limit.count != kAnyCount || limit.mass != kAnyMass;
    u32 guessed = floor;
    ROLLCAST_DO_NOT_UNROLL for (int attempt = pool_.has_top() ? -1 : 0;; ++attempt) {
      if (attempt >= 0) {
        const bool guesses = may_guess && attempt < 2 && floor < top() && !row().is_infinite;
        if (guesses) {
          const float value =
              guess(group_, job_, cluster_, selector_, scale(), limit, local_.total.mass, attempt);
          guessed = greater(floor, lesser(key_of(value), top()));
        }
        if (!pool_.gather_top(cluster_, row(), guesses ? guessed : floor)) return {guessed};
      }
      const Cut found = cut_in_pool(greater(floor, pool_.floor()), top(), {0, 0}, limit);
      if (has_gathered(floor) || !limit.admits(found.kept())) return found;
    }
  }

  // Each pass leaves one bin of the range, until that holds one value or few tokens. The first
  // spends its bins on the keys above `guessed`.
  ROLLCAST_DEVICE Cut cut_among_many(u32 low, u32 guessed, const Tally& limit) {
    pool_.forget();
    u32 high = top();
    ROLLCAST_DO_NOT_UNROLL for (u32 pass = 0;; ++pass) {
      const RowBins bins(guessed, high, pass < 2 && !scale().is_linear());
      // Two sets take turns, since a slower work-group may still be reading the last.
      const u32 turn = pass % 2 * job_.cluster;
      Histogram* all = cluster_.in(job_.workspace.histograms, 2 * job_.cluster) + turn;
      tally_run(group_, local_.distribution, cluster_.run_of(job_.chunks), {low, high}, bins,
                local_.pool, local_.histogram, all[cluster_.rank]);
      group_.cluster_barrier(cluster_.parts);

      const bool has_part = group_.lane() < cluster_.parts;
      low = group_.sub_min(has_part ? all[group_.lane()].least : kNanKey);
      high = group_.sub_max(has_part ? all[group_.lane()].most : 0);
      const Tally above = pass == 0 ? Tally{0, 0} : selector_.last_bin().above;
      const Cut& bin = find_bin(all, above, limit);
      if (low == high || limit.admits(bin.kept())) return {low, bin.above, bin.at};

      high = bins.edge(group_, bin.key, low, high);
      low = bins.edge(group_, bin.key + 1, low, high) + 1;
      guessed = low;
      if (bin.at.count > kSharedCandidates) continue;
      const u32 earlier = group_.sub_sum(
          group_.lane() < cluster_.rank ? all[group_.lane()].bins[bin.key].count : 0);
      pool_.gather_range(cluster_, row(), low, high, earlier, bin.at.count);
      return from_leader(1, cluster_.leads() ? cut_in_pool(low, high, bin.above, limit) : Cut{});
    }
  }

  ROLLCAST_DEVICE const Cut& find_bin(const Histogram* all, const Tally& above,
                                      const Tally& limit) const {
    if (group_.thread() < kRowBins) {
      Tally sum{0, 0};
      for_each_loaded<4>(
          0, cluster_.parts, 1, [&](u32 rank) { return all[rank].bins[group_.thread()]; },
          [&](const Tally& one) { sum = sum + one; });
      selector_.set_own_bin(sum);
    }
    return selector_.find_bin(above, limit);
  }

  ROLLCAST_DEVICE u32 token_by_masses(const Lengths& lengths, Mass point) {
    const Mass* masses = cluster_.in(job_.workspace.masses, job_.chunks);
    return located(lengths, point, [&](u32 chunk) { return masses[chunk]; });
  }

  template <typename LengthOf>
  ROLLCAST_DEVICE u32 located(const Lengths& lengths, Mass point, LengthOf length_of) {
    if (group_.sub() == 0) {
      const u32 token = locate(group_, job_, local_.distribution, lengths, length_of, point);
      if (group_.lane() == 0) local_.located = token;
    }
    group_.barrier();
    return local_.located;
  }

  const Group& group_;
  const Job& job_;
  Cluster cluster_;
  SearchMemory& local_;
  Selector selector_;
  Pool pool_;
};

}  // namespace rollcast::sampling::gpu
