// One output's row in device memory, and what its maximum says about it.
#pragma once

#include "sampling/gpu/kernels/group.h"
#include "sampling/scale.h"

namespace rollcast::sampling::gpu {

using Octet = std::array<float, kOctet>;

// Octets lie on aligned addresses, so the first and the last may reach past the row. Those places
// are never read, and count as `padding`.
struct Row {
  ROLLCAST_DEVICE Row(const Matrix& matrix, std::size_t row, std::size_t vocab, float pad)
      : dtype(matrix.dtype),
        data(static_cast<const std::byte*>(matrix.data) +
             static_cast<std::int64_t>(row) * matrix.row_stride * (dtype == DType::f32 ? 4 : 2)),
        size(static_cast<u32>(vocab)),
        skew(
            static_cast<u32>(std::bit_cast<std::uintptr_t>(data) >> (dtype == DType::f32 ? 2 : 1)) %
            kOctet),
        padding(pad) {}

  ROLLCAST_DEVICE Row(const Job& job, std::size_t row)
      : Row(job.input, row, job.settings.vocab, job.is_probabilities ? 0 : -kInfinity) {}

  ROLLCAST_DEVICE float from_half(u32 bits) const {
    return dtype == DType::bf16 ? std::bit_cast<float>(bits << 16)
                                : Group::widen(static_cast<std::uint16_t>(bits));
  }

  ROLLCAST_DEVICE float stored(u32 id) const {
    if (dtype == DType::f32) return reinterpret_cast<const float*>(data)[id];
    return from_half(reinterpret_cast<const std::uint16_t*>(data)[id]);
  }

  // Every `step`-th value as it is stored, for a work-group that walks the row side by side. As in
  // `load`, all the loads are under way before the first is used.
  ROLLCAST_DEVICE Octet stored_every(u32 step, u32 first) const {
    std::array<u32, kOctet> bits{};
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      const u32 id = first + i * step;
      if (id < size && dtype == DType::f32) bits[i] = reinterpret_cast<const u32*>(data)[id];
      if (id < size && dtype != DType::f32)
        bits[i] = reinterpret_cast<const std::uint16_t*>(data)[id];
    }
    Octet values;
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      values[i] = dtype == DType::f32 ? std::bit_cast<float>(bits[i]) : from_half(bits[i]);
    }
    return values;
  }

  // +inf logits share all the mass, as if they were 0 and the others -inf.
  ROLLCAST_DEVICE float seen(float value) const {
    if (!is_infinite) return value;
    return value == kInfinity ? 0 : -kInfinity;
  }

  ROLLCAST_DEVICE float operator[](u32 id) const { return seen(stored(id)); }

  // Wraps around for what lies before the row.
  ROLLCAST_DEVICE u32 first_id(u32 octet) const { return octet * kOctet - skew; }

  ROLLCAST_DEVICE bool has_whole(u32 octet) const {
    return octet * kOctet >= skew && first_id(octet) + kOctet <= size;
  }

  // The values as they are stored. All the loads are under way before the first is used.
  template <std::size_t N>
  ROLLCAST_DEVICE std::array<Octet, N> load(const std::array<u32, N>& octets) const {
    std::array<Octet, N> values;
    if (dtype == DType::f32) {
      ROLLCAST_UNROLL for (std::size_t i = 0; i < N; ++i) {
        if (!has_whole(octets[i])) continue;
        const std::byte* at = data + std::size_t{first_id(octets[i])} * 4;
        values[i] = std::bit_cast<Octet>(std::array{Group::load(at), Group::load(at + 16)});
      }
    } else {
      std::array<Words, N> words{};
      ROLLCAST_UNROLL for (std::size_t i = 0; i < N; ++i) {
        if (has_whole(octets[i]))
          words[i] = Group::load(data + std::size_t{first_id(octets[i])} * 2);
      }
      ROLLCAST_UNROLL for (std::size_t i = 0; i < N; ++i) values[i] = from_halves(words[i]);
    }
    ROLLCAST_UNROLL for (std::size_t i = 0; i < N; ++i) {
      if (!has_whole(octets[i])) values[i] = load_edge(octets[i]);
    }
    return values;
  }

  DType dtype;
  const std::byte* data;
  u32 size;
  u32 skew;
  float padding;
  bool is_infinite = false;

 private:
  ROLLCAST_DEVICE Octet from_halves(const Words& words) const {
    Octet values;
    if (dtype == DType::bf16) {
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
        values[i] =
            std::bit_cast<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff'0000);
      }
    } else {
      ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
        values[i] = Group::widen(static_cast<std::uint16_t>(words[i / 2] >> (i % 2 * 16)));
      }
    }
    return values;
  }

  ROLLCAST_DEVICE Octet load_edge(u32 octet) const {
    Octet values;
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) values[i] = padding;
    if (octet * kOctet >= size + skew) return values;
    ROLLCAST_UNROLL for (u32 i = 0; i < kOctet; ++i) {
      if (const u32 id = first_id(octet) + i; id < size) values[i] = stored(id);
    }
    return values;
  }
};

// The chunks of one sub-group, in a stage that has a work-group for each part.
struct Share {
  // `place` counts through all outputs' parts.
  ROLLCAST_DEVICE Share(const Group& group, const Job& job, u32 place)
      : output(place / job.parts),
        part(place % job.parts),
        first_chunk((part * (group.size() / group.width()) + group.sub()) * kChunksAtOnce) {
    ROLLCAST_UNROLL for (u32 i = 0; i < kChunksAtOnce; ++i) {
      octets[i] = (first_chunk + i) * group.width() + group.lane();
    }
  }

  u32 output;
  u32 part;
  u32 first_chunk;
  std::array<u32, kChunksAtOnce> octets;
};

// NaN if the row has one, or a negative probability. A whole sub-group must call this.
ROLLCAST_DEVICE float maximum_of(const Group& group, const Job& job, u32 output) {
  u32 key = 0;
  for (u32 part = group.lane(); part < job.parts; part += group.width()) {
    key = greater(key, job.workspace.part_maxima[std::size_t{output} * job.parts + part]);
  }
  return value_of(group.sub_max(key));
}

ROLLCAST_DEVICE bool has_distribution(const Job& job, float max, const Row& row) {
  return max > row.padding && !(job.is_probabilities && max == kInfinity);
}

// Calls `body(scale)` if the row has a distribution, and says whether it has.
template <typename Body>
ROLLCAST_DEVICE bool with_scale(const Job& job, const Settings& settings, float max, Row& row,
                                Body body) {
  if (!settings.is_valid || !has_distribution(job, max, row)) return false;
  if (job.is_probabilities) {
    body(Linear(max));
  } else {
    row.is_infinite = max == kInfinity;
    body(Exponential(row.is_infinite ? 0 : max, row.is_infinite ? 1 : settings.temperature));
  }
  return true;
}

}  // namespace rollcast::sampling::gpu
