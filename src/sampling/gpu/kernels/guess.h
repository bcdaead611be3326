// Guesses a threshold that leaves few tokens and still covers a limit, from what the passes noted
// of each chunk. It decides only the speed: the caller finds out whether it held.
#pragma once

#include "sampling/gpu/kernels/row.h"
#include "sampling/gpu/kernels/select.h"

namespace rollcast::sampling::gpu {

// Counts need no weights, so they are guessed at temperature 1, where bins reach far enough.
ROLLCAST_DEVICE Exponential for_counts(const Exponential& scale) { return {scale.max, 1}; }
ROLLCAST_DEVICE Linear for_counts(const Linear& scale) { return scale; }

// `whole` is the row's mass, if the limit has one. Each failed `attempt` lowers the guess.
template <typename Kind>
ROLLCAST_DEVICE float guess(const Group& group, const Job& job, const Selector& selector,
                            const Kind& row_scale, const Tally& limit, Mass whole, int attempt) {
  const u32 chunk_size = group.width() * kOctet;
  // The maxima alone bound a small count. A large one is estimated from the samples.
  const bool by_maxima = limit.count <= job.chunks / 2;
  // Where there are both limits, either would do, and a count this small is the safer bet.
  const bool by_mass = limit.count > 16 * job.chunks && limit.mass != kAnyMass;
  const Kind scale = by_mass ? row_scale : for_counts(row_scale);
  const float top = scale.weigh(scale.max);
  const int shift = 23 + 6 - bits_in(selector.bins() - 1);  // The bins span 64 octaves.
  const auto bin_of = [&](float weight) {
    return lesser((std::bit_cast<u32>(top) - std::bit_cast<u32>(weight)) >> shift,
                  selector.bins() - 1);
  };

  for (u32 chunk = group.thread(); chunk < job.chunks; chunk += group.size()) {
    const std::size_t at = std::size_t{group.index()} * job.chunks + chunk;
    const float most = scale.weigh(value_of(job.workspace.maxima[at])) + 0.0F;
    const float sample = scale.weigh(job.workspace.samples[at]) + 0.0F;
    if (!by_mass) {
      selector.add_to_bin(bin_of(by_maxima ? most : sample), 0);
      continue;
    }
    // A chunk's mass is put at its maximum, but for what its sample suggests lies lower.
    const Mass mass = job.workspace.masses[at];
    const Mass rest = mass - rounded(most);
    const Mass lower = rounded(sample) * chunk_size < rest ? rounded(sample) * chunk_size : rest;
    selector.add_to_bin(bin_of(most), mass - lower);
    selector.add_to_bin(bin_of(sample), lower);
  }
  const Mass spare = whole - limit.mass;
  const Tally aim =
      by_mass ? Tally{kAnyCount, whole - spare / 3}
              : Tally{by_maxima ? limit.count : 3 * limit.count / (2 * chunk_size) + 6, kAnyMass};
  // The last bin also has whatever is masked, as with -1e9, and that is best left out at first.
  const u32 bin = lesser(selector.find_bin({0, 0}, aim).key, selector.bins() - 2);

  float weight = std::bit_cast<float>(std::bit_cast<u32>(top) - ((bin + 1) << shift)) * 0.999F;
  // A likely token that shares a chunk with a likelier one shows in neither figure.
  if (by_mass) weight = std::fmin(weight, static_cast<float>(spare / 64 + 1));
  const float share = weight * (attempt == 0 ? 0x1p-41F : 0x1p-45F);
  return scale.value_of(share * (std::is_same_v<Kind, Linear> ? 1 : 2));
}

}  // namespace rollcast::sampling::gpu
