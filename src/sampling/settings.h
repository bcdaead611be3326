// From a call's settings to one output's. A GPU does this itself, since they may lie in its memory.
#pragma once

#include <utility>

#include "base/limits.h"
#include "rollcast/sample.h"
#include "sampling/philox.h"

namespace rollcast::sampling {

// NaN is not.
ROLLCAST_ANYWHERE bool is_up_to(float value, float most) { return value >= 0 && value <= most; }

struct Settings {
  bool is_valid;  // Whether each is in its range. Otherwise the rest means nothing.
  std::size_t input_row;
  bool greedy;
  float temperature;  // 1 when greedy.
  std::size_t top_k;  // SIZE_MAX when off.
  float top_p;
  float min_p;
  FilterOrder order;
  std::uint64_t random;

  ROLLCAST_ANYWHERE bool has_top_k() const { return top_k != SIZE_MAX; }
  ROLLCAST_ANYWHERE bool has_top_p() const { return top_p < 1; }
};

// SampleOptions as plain data, with lengths that have been checked.
struct CallSettings {
  PerRow<float> temperature;
  PerRow<std::int64_t> top_k;
  PerRow<float> top_p;
  PerRow<float> min_p;
  PerRow<std::uint64_t> seed;
  PerRow<std::int64_t> position;
  FilterOrder order;
  bool independent_rows;
  const std::int64_t* indices;  // Null if each output has its own row.
  const std::int64_t* token_ids;
  std::size_t ids_per_output;
  std::size_t ids_stride;
  std::size_t rows;
  std::size_t outputs;
  std::size_t vocab;
  std::int64_t columns;

  // It may be out of range.
  ROLLCAST_ANYWHERE std::size_t input_row(std::size_t output) const {
    return indices != nullptr ? static_cast<std::size_t>(indices[output]) : output;
  }

  ROLLCAST_ANYWHERE std::int64_t token_id(std::size_t output, std::size_t i) const {
    return token_ids[output * ids_stride + i];
  }

  ROLLCAST_ANYWHERE bool is_id(std::int64_t id) const { return id >= -1 && id < columns; }

  // Its token ids are left for the caller to check.
  ROLLCAST_ANYWHERE Settings of(std::size_t output) const {
    const std::size_t row = input_row(output);
    if (row >= rows) return {};
    const float heat = temperature[temperature.size() == outputs ? output : row];
    const std::int64_t k = top_k[top_k.size() == rows ? row : output];
    const float p = top_p[top_p.size() == rows ? row : output];
    const float least = min_p[min_p.size() == rows ? row : output];
    const std::int64_t at = position[output];
    return {
        .is_valid =
            is_up_to(heat, limits::kTemperature) && is_up_to(p, 1) && is_up_to(least, 1) && at >= 0,
        .input_row = row,
        .greedy = heat == 0,
        .temperature = heat == 0 ? 1 : heat,
        .top_k = k > 0 && std::cmp_less(k, vocab) ? static_cast<std::size_t>(k) : SIZE_MAX,
        .top_p = p,
        .min_p = least,
        .order = order,
        .random = random_bits(seed[output], static_cast<std::uint64_t>(at),
                              independent_rows ? output : 0),
    };
  }
};

}  // namespace rollcast::sampling
