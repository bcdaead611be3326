// How work-groups share a row, and how one of them walks over its chunks.
#pragma once

#include "sampling/gpu/kernels/row.h"

namespace rollcast::sampling::gpu {

ROLLCAST_DEVICE u32 subs_in(const Group& group) { return group.size() / group.width(); }

// Consecutive chunks.
struct Run {
  u32 first;
  u32 size;

  ROLLCAST_DEVICE u32 operator[](u32 i) const { return first + i; }
};

// A work-group's place among those of its row.
struct Part {
  ROLLCAST_DEVICE Part(const Group& group, u32 parts_each)
      : output(group.output()), rank(group.rank()), parts(parts_each) {}

  ROLLCAST_DEVICE Run run_of(u32 chunks) const {
    const u32 each = (chunks + parts - 1) / parts;
    const u32 first = lesser(rank * each, chunks);
    return {first, lesser(each, chunks - first)};
  }

  ROLLCAST_DEVICE u32 stripe(const Group& group) const {
    return rank * subs_in(group) + group.sub();
  }

  // This output's stretch of an array of the workspace.
  template <typename T>
  ROLLCAST_DEVICE T* in(T* array, u32 each) const {
    return array + std::size_t{output} * each;
  }

  u32 output;
  u32 rank;
  u32 parts;
};

// Parts whose work-groups can wait for each other. The first leads: it writes the results, and goes
// on alone once the others have nothing left to do.
struct Cluster : Part {
  using Part::Part;

  ROLLCAST_DEVICE bool leads() const { return rank == 0; }

  // All must call it at the same point. A work-group that then `is_released` must return.
  ROLLCAST_DEVICE void release_helpers() { parts = 1; }
  ROLLCAST_DEVICE bool is_released() const { return rank >= parts; }
};

// Calls `use(load(i))` for every `step`-th i from `first` to before `end`. A thread has kAtOnce
// loads under way, so that it waits for memory once for them all.
template <u32 kAtOnce, typename Load, typename Use>
ROLLCAST_DEVICE void for_each_loaded(u32 first, u32 end, u32 step, Load load, Use use) {
  ROLLCAST_DO_NOT_UNROLL for (u32 at = first; at < end; at += kAtOnce * step) {
    std::array<decltype(load(at)), kAtOnce> loaded;
    ROLLCAST_UNROLL for (u32 i = 0; i < kAtOnce; ++i) {
      loaded[i] = load(at + i * step < end ? at + i * step : at);
    }
    ROLLCAST_UNROLL for (u32 i = 0; i < kAtOnce; ++i) {
      if (at + i * step < end) use(loaded[i]);
    }
  }
}

// Calls `visit(chunk, first_id, values)` on whole sub-groups, with each lane's octet. `chunks` is a
// Run or its like. A sub-group has kAtOnce loads under way before it uses the first.
template <u32 kAtOnce, typename Chunks, typename Visit>
ROLLCAST_DEVICE void for_each_chunk(const Group& group, const Row& row, const Chunks& chunks,
                                    Visit visit) {
  const u32 subs = subs_in(group);
  ROLLCAST_DO_NOT_UNROLL for (u32 at = group.sub(); at < chunks.size; at += kAtOnce * subs) {
    std::array<u32, kAtOnce> firsts;
    ROLLCAST_UNROLL for (u32 i = 0; i < kAtOnce; ++i) {
      const bool exists = at + i * subs < chunks.size;
      firsts[i] = exists ? row.first_id(group, chunks[at + i * subs]) : row.size;
    }
    const auto packed = row.fetch(firsts);
    ROLLCAST_UNROLL for (u32 i = 0; i < kAtOnce; ++i) {
      if (at + i * subs >= chunks.size) break;
      visit(chunks[at + i * subs], firsts[i], row.unpack(firsts[i], packed[i]));
    }
  }
}

}  // namespace rollcast::sampling::gpu
