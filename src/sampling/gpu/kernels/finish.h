// One work-group finds one output's cutoff, draws its token and writes its lists.
#pragma once

#include "sampling/gpu/kernels/guess.h"
#include "sampling/gpu/kernels/pool.h"
#include "sampling/gpu/kernels/sort.h"

namespace rollcast::sampling::gpu {

inline constexpr u32 kNearList = 1024;

struct FinishMemory {
  SelectMemory select;
  PoolMemory pool;
  std::array<float, kNearList> list_values;
  std::array<std::int32_t, kNearList> list_ids;
  u32 listed;
  // Of the whole row.
  Mass mass;
  u32 count;
  u32 inverted_minimum;
  u32 bad_ids;
};

// One of the two kinds of list, for this work-group's output.
struct List {
  ROLLCAST_DEVICE List(const Group& group, const Job& job, bool is_mask)
      : size(is_mask ? job.mask_cap : job.top_logprobs),
        ids((is_mask ? job.out.mask_ids : job.out.top_ids).data() +
            std::size_t{group.index()} * size),
        logprobs((is_mask ? job.out.mask_logprobs : job.out.top_logprobs).data() +
                 std::size_t{group.index()} * size) {}

  ROLLCAST_DEVICE void pad(const Group& group, u32 used) const {
    for (u32 i = used + group.thread(); i < size; i += group.size()) {
      ids[i] = -1;
      logprobs[i] = -kInfinity;
    }
  }

  u32 size;
  std::int32_t* ids;
  float* logprobs;
};

template <typename Kind>
class Finisher {
 public:
  ROLLCAST_DEVICE Finisher(const Group& group, const Job& job, const Row& row, const Kind& scale,
                           Selector& selector, Pool& pool, FinishMemory& local)
      : group_(group),
        job_(job),
        row_(row),
        scale_(scale),
        selector_(selector),
        pool_(pool),
        local_(local) {}

  ROLLCAST_DEVICE void run(const Settings& settings) {
    const Cut cut = is_unfiltered(settings)
                        ? Cut{~local_.inverted_minimum, {0, 0}, {local_.count, local_.mass}}
                        : keep(settings);
    const Tally kept = settings.greedy ? Tally{1, kTopWeight} : cut.kept();
    const bool wants_rows = job_.rows_out.data != nullptr;
    const u32 token = wants_rows && !settings.greedy ? 0 : draw(settings, cut);
    if (wants_rows) {
      if (group_.thread() == 0)
        job_.workspace.verdicts[group_.index()] = {kept.mass, value_of(cut.key), token};
      return;
    }
    write_fields(token, cut.key, kept);
    if (is_unfiltered(settings)) pool_.use_row(0, 0);
    ROLLCAST_DO_NOT_UNROLL for (int which = 0; which < 2; ++which) {
      const List list(group_, job_, which == 0);
      if (list.size == 0) continue;
      const bool is_mask = which == 0;
      const u32 size = is_mask ? lesser(list.size, kept.count) : list.size;
      const bool is_all_gathered = is_mask && size == cut.kept().count && pool_.size() > 0;
      const Cut end =
          is_all_gathered ? cut : gather_until({size, kAnyMass}, is_mask ? cut.key : least());
      write_list(list, size, end, log_mass(is_mask ? kept.mass : local_.mass));
    }
  }

 private:
  ROLLCAST_DEVICE static u32 least() { return key_of(Kind::kLeast); }
  ROLLCAST_DEVICE u32 top() const { return key_of(scale_.max); }
  ROLLCAST_DEVICE std::size_t first_chunk() const {
    return std::size_t{group_.index()} * job_.chunks;
  }

  ROLLCAST_DEVICE Cut select_by_value(u32 low, const Tally& limit) {
    const auto items = [&](u32 from, u32 to, auto visit) {
      pool_.for_each([&](const Candidate& one) {
        const u32 key = key_of(one.value);
        if (key - from <= to - from) visit(key, rounded(scale_.weigh(one.value)));
      });
    };
    return selector_.select(items, low, top(), pool_.size(), limit);
  }

  // The last id within `limit`, among at most `most` tokens whose keys are from `low` to `high`.
  ROLLCAST_DEVICE u32 select_by_id(u32 low, u32 high, u32 first, u32 last, u32 most,
                                   const Tally& limit) {
    const auto items = [&](u32 from, u32 to, auto visit) {
      pool_.for_each([&](const Candidate& one) {
        if (key_of(one.value) - low > high - low || ~one.id - from > to - from) return;
        visit(~one.id, rounded(scale_.weigh(one.value)));
      });
    };
    return ~selector_.select(items, ~last, ~first, most, limit).key;
  }

  // The tokens from `floor` up that are within `limit`. The pool then has them all.
  ROLLCAST_DEVICE Cut gather_until(const Tally& limit, u32 floor) {
    const bool is_bounded = limit.count != kAnyCount || limit.mass != kAnyMass;
    ROLLCAST_DO_NOT_UNROLL for (int attempt = 0;; ++attempt) {
      u32 threshold = floor;
      if (is_bounded && attempt < 2 && floor < top() && !row_.is_infinite) {
        const u32 guessed =
            key_of(guess(group_, job_, selector_, scale_, limit, local_.mass, attempt));
        threshold = greater(floor, lesser(guessed, top()));
      }
      pool_.gather(value_of(threshold));
      const Cut cut = select_by_value(threshold, limit);
      if (threshold == floor || !limit.admits(cut.kept())) return cut;
    }
  }

  ROLLCAST_DEVICE Cut keep(const Settings& settings) {
    const u32 count = settings.has_top_k() ? static_cast<u32>(settings.top_k) : kAnyCount;
    u32 floor = settings.min_p == 0 ? least() : key_of(scale_.value_of(settings.min_p));
    if (settings.greedy) floor = top();
    const bool has_top_p = settings.has_top_p() && !settings.greedy;
    const bool has_base = has_top_p && !is_share_of_all(settings);
    const Mass mass = has_top_p && !has_base ? mass_limit(settings.top_p, local_.mass) : kAnyMass;
    const bool ignores_floor = has_base && settings.order == FilterOrder::top_k_first;
    const Cut cut = gather_until({count, mass}, ignores_floor ? least() : floor);
    if (!has_base) return cut;
    return select_by_value(greater(floor, cut.key),
                           {count, mass_limit(settings.top_p, cut.kept().mass)});
  }

  // Weights are laid end to end in id order, and the token is the last that starts by the point.
  ROLLCAST_DEVICE u32 draw(const Settings& settings, const Cut& cut) {
    Mass point = settings.greedy ? 0 : point_below(cut.kept().mass, settings.random);
    u32 first = 0;
    u32 end = row_.size;
    if (is_unfiltered(settings)) {
      const auto chunks = [&](u32 from, u32 to, auto visit) {
        for (u32 chunk = ~to + group_.thread(); chunk <= ~from; chunk += group_.size()) {
          visit(~chunk, job_.workspace.masses[first_chunk() + chunk]);
        }
      };
      const Cut chunk = selector_.select(chunks, ~(job_.chunks - 1), ~u32{0}, job_.chunks,
                                         {kAnyCount, point + 1});
      point -= chunk.above.mass;
      first = ~chunk.key == 0 ? 0 : row_.first_id(~chunk.key * group_.width());
      end = lesser(end, row_.first_id((~chunk.key + 1) * group_.width()));
      pool_.use_row(first, end);
    }
    return select_by_id(cut.key, top(), first, end - 1, lesser(cut.kept().count, pool_.size()),
                        {kAnyCount, point + 1});
  }

  ROLLCAST_DEVICE void write_fields(u32 token, u32 cutoff, const Tally& kept) const {
    const SampleOutput& out = job_.out;
    const u32 output = group_.index();
    const std::size_t ids = job_.settings.ids_per_output;
    if (group_.thread() >= ids && group_.thread() > 0) return;
    const float log_whole = job_.wants_logprobs ? log_mass(local_.mass) : 0;
    for (std::size_t i = group_.thread(); i < ids; i += group_.size()) {
      const auto id = static_cast<u32>(job_.settings.token_id(output, i));  // -1 is past the end.
      out.token_logprobs[output * ids + i] =
          id < row_.size ? scale_.logprob(row_[id], log_whole) : -kInfinity;
    }
    if (group_.thread() > 0) return;
    const float value = row_[token];
    out.tokens[output] = static_cast<std::int32_t>(token);
    out.valid[output] = 1;
    out.kept_counts[output] = static_cast<std::int32_t>(kept.count);
    out.cutoffs[output] = row_.is_infinite ? kInfinity : value_of(cutoff);
    out.kept_logprobs[output] = scale_.logprob(value, log_mass(kept.mass));
    if (!out.logprobs.empty()) out.logprobs[output] = scale_.logprob(value, log_whole);
  }

  // The pool has the tokens down to `end`, of which the first `size` go into the list.
  ROLLCAST_DEVICE void write_list(const List& list, u32 size, const Cut& end, float log_whole) {
    u32 last_tie = row_.size;
    if (end.kept().count > size) {
      last_tie = select_by_id(end.key, end.key, 0, row_.size - 1, end.at.count,
                              {size - end.above.count, kAnyMass});
    }
    size = lesser(size, end.kept().count);
    float* values = size <= kNearList ? local_.list_values.data() : list.logprobs;
    std::int32_t* ids = size <= kNearList ? local_.list_ids.data() : list.ids;
    pool_.for_each([&](const Candidate& one) {
      const u32 key = key_of(one.value);
      if (key < end.key || (key == end.key && one.id > last_tie)) return;
      const u32 place = Group::add(&local_.listed, 1);
      values[place] = one.value;
      ids[place] = static_cast<std::int32_t>(one.id);
    });
    sort_list(group_, values, ids, size);
    for (u32 i = group_.thread(); i < size; i += group_.size()) {
      list.ids[i] = ids[i];
      list.logprobs[i] = scale_.logprob(values[i], log_whole);
    }
    list.pad(group_, size);
    if (group_.thread() == 0) local_.listed = 0;
  }

  const Group& group_;
  const Job& job_;
  const Row& row_;
  const Kind& scale_;
  Selector& selector_;
  Pool& pool_;
  FinishMemory& local_;
};

ROLLCAST_DEVICE void add_up_chunks(const Group& group, const Job& job, bool with_counts,
                                   FinishMemory& local) {
  for (u32 first = group.sub() * group.width(); first < job.chunks; first += group.size()) {
    const bool exists = first + group.lane() < job.chunks;
    const std::size_t at = std::size_t{group.index()} * job.chunks + first + group.lane();
    const Mass mass = group.sub_sum(exists ? job.workspace.masses[at] : 0);
    if (group.lane() == 0) add_mass(&local.mass, mass);
    if (!with_counts) continue;
    const u32 count = group.sub_sum(exists ? job.workspace.counts[at] : 0);
    const u32 minimum = group.sub_min(exists ? job.workspace.minima[at] : kNanKey);
    if (group.lane() != 0) continue;
    Group::add(&local.count, count);
    Group::raise(&local.inverted_minimum, ~minimum);
  }
}

ROLLCAST_DEVICE void write_invalid(const Group& group, const Job& job) {
  if (job.rows_out.data != nullptr) return;
  const SampleOutput& out = job.out;
  const u32 output = group.index();
  List(group, job, true).pad(group, 0);
  List(group, job, false).pad(group, 0);
  const std::size_t ids = job.settings.ids_per_output;
  for (std::size_t i = group.thread(); i < ids; i += group.size()) {
    out.token_logprobs[output * ids + i] = NAN;
  }
  if (group.thread() > 0) return;
  out.tokens[output] = out.kept_counts[output] = out.valid[output] = 0;
  out.cutoffs[output] = out.kept_logprobs[output] = NAN;
  if (!out.logprobs.empty()) out.logprobs[output] = NAN;
}

ROLLCAST_DEVICE void finish(const Group& group, const Job& job, FinishMemory& local) {
  Settings settings = job.settings.of(group.index());
  Row row(job, settings.input_row);
  Selector selector(group, local.select);
  Pool pool(group, job, row, local.pool);
  if (group.thread() == 0)
    local.mass = local.count = local.inverted_minimum = local.bad_ids = local.listed = 0;
  group.barrier();
  for (std::size_t i = group.thread(); i < job.settings.ids_per_output; i += group.size()) {
    if (!job.settings.is_id(job.settings.token_id(group.index(), i))) Group::add(&local.bad_ids, 1);
  }
  group.await_earlier_stages();
  if (!settings.is_valid) return write_invalid(group, job);
  const float max = maximum_of(group, job, group.index());
  if (needs_masses(job, settings) && has_distribution(job, max, row)) {
    add_up_chunks(group, job, is_unfiltered(settings), local);
  }
  group.barrier();
  settings.is_valid = local.bad_ids == 0;
  const bool is_done = with_scale(job, settings, max, row, [&](const auto& scale) {
    Finisher(group, job, row, scale, selector, pool, local).run(settings);
  });
  if (!is_done) write_invalid(group, job);
}

}  // namespace rollcast::sampling::gpu
