// Finds how far down a set of keys one can go within a count and a mass, with no sort.
//
// Histograms narrow the range that holds the answer until few items are left in it, and those are
// compared with each other. The cutoff, the draw and the ends of lists are all found this way.
#pragma once

#include "sampling/gpu/kernels/group.h"

namespace rollcast::sampling::gpu {

// Local atomics of 64 bits are a loop on some GPUs, and missing on others. The low half comes
// first.
ROLLCAST_DEVICE void add_mass(Mass* to, Mass mass) {
  auto* halves = reinterpret_cast<u32*>(to);
  const auto low = static_cast<u32>(mass);
  const u32 high =
      static_cast<u32>(mass >> 32) + (low != 0 && Group::add(halves, low) > ~low ? 1 : 0);
  if (high != 0) Group::add(halves + 1, high);
}

inline constexpr u32 kFew = 128;
inline constexpr u32 kLanesPerItem = 4;

struct SelectMemory {
  std::array<Mass, kMostThreads> bin_masses;  // A bin for each thread. They are 0 between uses.
  std::array<u32, kMostThreads> bin_counts;
  std::array<Tally, kMostThreads / 8> sub_totals;
  std::array<Mass, kFew> few_masses;
  std::array<u32, kFew> few_keys;
  u32 few_ever;  // It only grows, which saves a barrier to reset it.
  u32 few_before;
  Cut cut;
};

// All threads of the work-group make the same calls, and get the same answers.
class Selector {
 public:
  // A barrier must follow.
  ROLLCAST_DEVICE Selector(const Group& group, SelectMemory& local) : group_(group), local_(local) {
    local.bin_masses[group.thread()] = 0;
    local.bin_counts[group.thread()] = 0;
    if (group.thread() == 0) local.few_ever = local.few_before = 0;
  }

  ROLLCAST_DEVICE u32 bins() const { return group_.size(); }

  ROLLCAST_DEVICE void add_to_bin(u32 bin, Mass mass) const {
    Group::add(&local_.bin_counts[bin], 1);
    add_mass(&local_.bin_masses[bin], mass);
  }

  // For the thread that has the bin's number.
  ROLLCAST_DEVICE void set_own_bin(const Tally& tally) const {
    local_.bin_counts[group_.thread()] = tally.count;
    local_.bin_masses[group_.thread()] = tally.mass;
  }

  // The last bin that is not empty and is within `limit`, counting on from `before`. Empties them.
  // The result lasts until the next selection.
  ROLLCAST_DEVICE const Cut& find_bin(const Tally& before, const Tally& limit) const {
    group_.barrier();
    const u32 bin = group_.thread();
    const Tally own{local_.bin_counts[bin], local_.bin_masses[bin]};
    local_.bin_counts[bin] = 0;
    local_.bin_masses[bin] = 0;
    const Tally through{group_.sub_scan(own.count), group_.sub_scan(own.mass)};
    if (group_.lane() == group_.width() - 1) local_.sub_totals[group_.sub()] = through;
    group_.barrier();
    Tally earlier{0, 0};
    u32 later = 0;
    ROLLCAST_DO_NOT_UNROLL for (u32 sub = group_.lane(); sub * group_.width() < group_.size();
                                sub += group_.width()) {
      const Tally total = local_.sub_totals[sub];
      earlier = sub < group_.sub() ? earlier + total : earlier;
      later += sub >= group_.sub() ? total.count : 0;
    }
    const Tally above =
        before + Tally{group_.sub_sum(earlier.count), group_.sub_sum(earlier.mass)} + through - own;
    const bool is_last = group_.sub_sum(later) == through.count;
    if (own.count > 0 && limit.admits(above) && (is_last || !limit.admits(above + own))) {
      local_.cut = {bin, above, own};
    }
    group_.barrier();
    return local_.cut;
  }

  ROLLCAST_DEVICE const Cut& last_bin() const { return local_.cut; }

  // Among the items with keys from `low` to `high`, of which there are from 1 to `most`, counting
  // on from `above`. `items(low, high, visit)` calls `visit(key, mass)` for this thread's share of
  // those.
  template <typename Items>
  ROLLCAST_DEVICE Cut select(const Items& items, u32 low, u32 high, u32 most, Tally above,
                             const Tally& limit) {
    ROLLCAST_DO_NOT_UNROLL for (;;) {
      const int excess = bits_in(high - low) - bits_in(bins() - 1);
      const int shift = excess > 0 ? excess : 0;
      const u32 few_before = local_.few_before;
      items(low, high, [&](u32 key, Mass mass) {
        if (most > kFew) return add_to_bin((high - key) >> shift, mass);
        const u32 place = Group::add(&local_.few_ever, 1) - few_before;
        local_.few_keys[place] = key;
        local_.few_masses[place] = mass;
      });
      if (most <= kFew) return compare_few(few_before, above, limit);
      const Cut bin = find_bin(above, limit);
      high -= bin.key << shift;
      if (shift == 0) return {high, bin.above, bin.at};
      low = high - lesser(high - low, (u32{1} << shift) - 1);
      above = bin.above;
      most = bin.at.count;
    }
  }

 private:
  // Returns the mass of the greater keys. Its count has a byte each for the greater keys, the equal
  // ones, and the equal ones that come earlier. A few neighbouring lanes share the work.
  ROLLCAST_DEVICE Tally compare_with_all(u32 item, u32 key, u32 count) const {
    Tally sum{0, 0};
    for (u32 other = group_.lane() % kLanesPerItem; other < count; other += kLanesPerItem) {
      const u32 theirs = local_.few_keys[other];
      const Mass their_mass = local_.few_masses[other];
      const u32 tie = other < item ? 0x10100 : 0x100;
      sum.count += (theirs > key ? 1 : 0) + (theirs == key ? tie : 0);
      sum.mass += theirs > key ? their_mass : 0;
    }
    ROLLCAST_UNROLL for (u32 step = 1; step < kLanesPerItem; step *= 2) {
      const u32 partner = group_.lane() ^ step;
      sum = sum + Tally{group_.sub_read(sum.count, partner), group_.sub_read(sum.mass, partner)};
    }
    return sum;
  }

  // Items with one key have one mass, and so give one answer.
  ROLLCAST_DEVICE Cut compare_few(u32 few_before, const Tally& before, const Tally& limit) {
    group_.barrier();
    const u32 count = local_.few_ever - few_before;
    if (group_.thread() == 0) local_.few_before = few_before + count;
    const u32 subs_first = group_.sub() * group_.width() / kLanesPerItem;
    ROLLCAST_DO_NOT_UNROLL for (u32 first = subs_first; first < count;
                                first += group_.size() / kLanesPerItem) {
      const u32 item = first + group_.lane() / kLanesPerItem;
      const u32 key = local_.few_keys[lesser(item, count - 1)];
      const auto [counts, mass] = compare_with_all(item, key, count);
      if (group_.lane() % kLanesPerItem != 0 || counts >> 16 != 0) continue;
      const u32 ties = counts >> 8;
      const Cut cut{
          key, before + Tally{counts & 0xff, mass}, {ties, ties * local_.few_masses[item]}};
      const bool is_last = (counts & 0xff) + ties == count;
      if (limit.admits(cut.above) && (is_last || !limit.admits(cut.kept()))) local_.cut = cut;
    }
    group_.barrier();
    return local_.cut;
  }

  const Group& group_;
  SelectMemory& local_;
};

}  // namespace rollcast::sampling::gpu
