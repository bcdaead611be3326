// Finds how far down a set of keys one can go within a count and a mass, with no sort.
//
// Histograms narrow the range that holds the answer until few items are left in it, and those are
// compared with each other. The cutoff, the draw and the ends of lists are all found this way.
#pragma once

#include "sampling/gpu/kernels/group.h"

namespace rollcast::sampling::gpu {

struct Tally {
  u32 count;
  Mass mass;

  ROLLCAST_DEVICE Tally operator+(const Tally& other) const {
    return {count + other.count, mass + other.mass};
  }
  ROLLCAST_DEVICE Tally operator-(const Tally& other) const {
    return {count - other.count, mass - other.mass};
  }

  // As a limit: whether an item with so much above it is kept.
  ROLLCAST_DEVICE bool admits(const Tally& above) const {
    return above.count < count && above.mass < mass;
  }
};

inline constexpr u32 kAnyCount = ~u32{0};

// The least key that is kept, or a bin's number; what lies above it; and what lies at it.
struct Cut {
  u32 key;
  Tally above;
  Tally at;

  ROLLCAST_DEVICE Tally kept() const { return above + at; }
};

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

struct SelectMemory {
  std::array<Mass, kMostThreads> bin_masses;  // A bin for each thread. They are 0 between uses.
  std::array<u32, kMostThreads> bin_counts;
  std::array<Tally, kMostThreads / 8> sub_totals;
  std::array<Mass, kFew> few_masses;
  std::array<u32, kFew> few_keys;
  u32 few_ever;  // It only grows, which saves a barrier to reset it.
  Cut cut;
};

// All threads of the work-group make the same calls, and get the same answers.
class Selector {
 public:
  // A barrier must follow.
  ROLLCAST_DEVICE Selector(const Group& group, SelectMemory& local) : group_(group), local_(local) {
    local.bin_masses[group.thread()] = 0;
    local.bin_counts[group.thread()] = 0;
    if (group.thread() == 0) local.few_ever = 0;
  }

  ROLLCAST_DEVICE u32 bins() const { return group_.size(); }

  ROLLCAST_DEVICE void add_to_bin(u32 bin, Mass mass) const {
    Group::add(&local_.bin_counts[bin], 1);
    add_mass(&local_.bin_masses[bin], mass);
  }

  // The last bin that is not empty and is within `limit`, counting on from `before`. Empties them.
  ROLLCAST_DEVICE Cut find_bin(const Tally& before, const Tally& limit) const {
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
    for (u32 sub = group_.lane(); sub * group_.width() < group_.size(); sub += group_.width()) {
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

  // Among the items with keys from `low` to `high`, of which there are from 1 to `most`.
  // `items(low, high, visit)` calls `visit(key, mass)` for this thread's share of those.
  template <typename Items>
  ROLLCAST_DEVICE Cut select(const Items& items, u32 low, u32 high, u32 most, const Tally& limit) {
    Tally above{0, 0};
    for (;;) {
      const int excess = bits_in(high - low) - bits_in(bins() - 1);
      const int shift = excess > 0 ? excess : 0;
      items(low, high, [&](u32 key, Mass mass) {
        if (most > kFew) return add_to_bin((high - key) >> shift, mass);
        const u32 place = Group::add(&local_.few_ever, 1) - few_before_;
        local_.few_keys[place] = key;
        local_.few_masses[place] = mass;
      });
      if (most <= kFew) return compare_few(above, limit);
      const Cut bin = find_bin(above, limit);
      high -= bin.key << shift;
      if (shift == 0) return {high, bin.above, bin.at};
      low = high - lesser(high - low, (u32{1} << shift) - 1);
      above = bin.above;
      most = bin.at.count;
    }
  }

 private:
  // A sub-group for each item. Items with one key have one mass, and so give one answer.
  ROLLCAST_DEVICE Cut compare_few(const Tally& before, const Tally& limit) {
    group_.barrier();
    const u32 count = local_.few_ever - few_before_;
    few_before_ += count;
    for (u32 item = group_.sub(); item < count; item += group_.size() / group_.width()) {
      const u32 key = local_.few_keys[item];
      u32 counts = 0;  // Of greater keys, of equal ones, and of equal ones that come earlier.
      Mass mass = 0;
      for (u32 other = group_.lane(); other < count; other += group_.width()) {
        const u32 theirs = local_.few_keys[other];
        counts += theirs > key ? 1 : 0;
        counts += theirs == key ? (other < item ? 0x10100 : 0x100) : 0;
        mass += theirs > key ? local_.few_masses[other] : 0;
      }
      counts = group_.sub_sum(counts);
      const u32 ties = counts >> 8 & 0xff;
      const Cut cut{key,
                    before + Tally{counts & 0xff, group_.sub_sum(mass)},
                    {ties, ties * local_.few_masses[item]}};
      const bool is_last = (counts & 0xff) + ties == count;
      if (group_.lane() == 0 && counts >> 16 == 0 && limit.admits(cut.above) &&
          (is_last || !limit.admits(cut.kept()))) {
        local_.cut = cut;
      }
    }
    group_.barrier();
    return local_.cut;
  }

  const Group& group_;
  SelectMemory& local_;
  u32 few_before_ = 0;
};

}  // namespace rollcast::sampling::gpu
