// Guesses a threshold that leaves few tokens and still covers a limit, from what the passes noted
// of each chunk. It decides only the speed: the caller finds out whether it held.
#pragma once

#include "sampling/gpu/kernels/distribution.h"
#include "sampling/gpu/kernels/parts.h"
#include "sampling/gpu/kernels/select.h"

namespace rollcast::sampling::gpu {

// Whether the chunks' maxima alone bound this count. A larger one is estimated from the samples.
ROLLCAST_DEVICE bool is_small_count(const Job& job, std::size_t count) {
  return count <= job.chunks / 2;
}

// `whole` is the row's mass, if the limit has one. Each failed `attempt` lowers the guess.
ROLLCAST_DEVICE float guess(const Group& group, const Job& job, const Part& part,
                            const Selector& selector, const AnyScale& row_scale, const Tally& limit,
                            Mass whole, int attempt) {
  const u32 chunk_size = group.width() * kOctet;
  const bool by_maxima = is_small_count(job, limit.count);
  // Where there are both limits, either would do, and a count this small is the safer bet.
  const bool by_mass = limit.count > 16 * job.chunks && limit.mass != kAnyMass;
  // Counts need no weights, so they are guessed at temperature 1, where bins reach far enough.
  const AnyScale scale =
      by_mass || row_scale.is_linear() ? row_scale : AnyScale(Exponential(row_scale.max(), 1));
  const float top = scale.weigh(scale.max());
  const int shift = 23 + 6 - bits_in(selector.bins() - 1);  // The bins span 64 octaves.
  const auto bin_of = [&](float weight) {
    return lesser((std::bit_cast<u32>(top) - std::bit_cast<u32>(weight)) >> shift,
                  selector.bins() - 1);
  };

  struct Notes {
    u32 maximum;
    float sample;
    Mass mass;
  };
  const auto notes_on = [&](u32 chunk) {
    const std::size_t at = std::size_t{part.output} * job.chunks + chunk;
    const Workspace& space = job.workspace;
    return Notes{space.maxima[at], space.samples[at], by_mass ? space.masses[at] : 0};
  };
  for_each_loaded<2>(group.thread(), job.chunks, group.size(), notes_on, [&](const Notes& notes) {
    const float most = scale.weigh(value_of(notes.maximum)) + 0.0F;
    const float sample = scale.weigh(notes.sample) + 0.0F;
    if (!by_mass) return selector.add_to_bin(bin_of(by_maxima ? most : sample), 0);
    // A chunk's mass is put at its maximum, but for what its sample suggests lies lower.
    const Mass rest = notes.mass - rounded(most);
    const Mass lower = rounded(sample) * chunk_size < rest ? rounded(sample) * chunk_size : rest;
    selector.add_to_bin(bin_of(most), notes.mass - lower);
    selector.add_to_bin(bin_of(sample), lower);
  });
  const Mass spare = whole - limit.mass;
  const Tally aim =
      by_mass ? Tally{kAnyCount, whole - spare / 3}
              : Tally{by_maxima ? limit.count : 3 * limit.count / (2 * chunk_size) + 6, kAnyMass};
  // The last bin also has whatever is masked, as with -1e9, and that is best left out at first.
  const u32 bin = lesser(selector.find_bin({0, 0}, aim).key, selector.bins() - 2);

  float weight = std::bit_cast<float>(std::bit_cast<u32>(top) - ((bin + 1) << shift)) * 0.999F;
  // A likely token that shares a chunk with a likelier one shows in neither figure.
  const Mass negligible = spare / 64 + 1;
  if (by_mass) weight = std::fmin(weight, static_cast<float>(negligible));
  const float share = weight * (attempt == 0 ? 0x1p-41F : 0x1p-45F);
  return scale.value_of(share * (scale.is_linear() ? 1.0F : 2.0F));
}

}  // namespace rollcast::sampling::gpu
