// Lays a row's tokens end to end in id order, each with a length, and finds the one at a point.
// It is how a token is drawn, or a tie broken, among more tokens than the pool can hold.
#pragma once

#include "sampling/gpu/kernels/distribution.h"
#include "sampling/gpu/kernels/parts.h"

namespace rollcast::sampling::gpu {

// Tokens outside `among` have no length. The others have their weights, or 1.
struct Lengths {
  Interval among;
  bool are_weights;

  ROLLCAST_DEVICE Octet of(const AnyScale& scale, const Octet& values) const {
    Octet lengths = scale.weigh(values);
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      const float length = are_weights ? lengths[i] : 1;
      lengths[i] = among.has(values[i]) ? length : 0;
    }
    return lengths;
  }
};

// Puts each chunk's length in place of its mass. It ends with a barrier.
ROLLCAST_DEVICE void measure_chunks(const Group& group, const Job& job, const Cluster& cluster,
                                    const Distribution& distribution, const Lengths& lengths) {
  Mass* masses = cluster.in(job.workspace.masses, job.chunks);
  for_each_chunk<1>(group, distribution.row, cluster.run_of(job.chunks),
                    [&](u32 chunk, u32, const Octet& values) {
                      const Mass length =
                          group.sub_sum(sum_of(lengths.of(distribution.scale, values)));
                      if (group.lane() == 0) masses[chunk] = length;
                    });
  group.cluster_barrier(cluster.parts);
}

// The lane whose length holds `point`, which then counts from that lane's start.
ROLLCAST_DEVICE u32 lane_at(const Group& group, Mass length, Mass& point) {
  const Mass through = group.sub_scan(length);
  const u32 lane = group.sub_sum(through <= point ? 1U : 0U);
  point -= group.sub_read(through - length, lane);
  return lane;
}

// For one whole sub-group. `length_of(chunk)` may be less than `lengths` add up to there, if the
// point lies within it.
template <typename LengthOf>
ROLLCAST_DEVICE u32 locate(const Group& group, const Job& job, const Distribution& distribution,
                           const Lengths& lengths, LengthOf length_of, Mass point) {
  Run run{0, job.chunks};
  ROLLCAST_DO_NOT_UNROLL while (run.size > 1) {
    const u32 each = (run.size + group.width() - 1) / group.width();
    const u32 end = lesser((group.lane() + 1) * each, run.size);
    Mass length = 0;
    for_each_loaded<8>(run[group.lane() * each], run[end], 1, length_of,
                       [&](Mass one) { length += one; });
    const u32 skipped = lane_at(group, length, point) * each;
    run = {run[skipped], lesser(each, run.size - skipped)};
  }
  u32 id = distribution.row.first_id(group, run.first);
  const Octet own = lengths.of(distribution.scale, distribution.row.load(id));
  const u32 lane = lane_at(group, sum_of(own), point);
  Mass through = 0;
  ROLLCAST_UNROLL for (const float length : own) {
    through += rounded(length);
    id += through <= point ? 1 : 0;
  }
  return group.sub_read(id, lane);
}

}  // namespace rollcast::sampling::gpu
