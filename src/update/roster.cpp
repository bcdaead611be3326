#include "update/roster.h"

#include <algorithm>

#include "base/environment.h"
#include "base/free_memory.h"
#include "update/feed.h"

namespace rollcast {

Bytes Introduction::serialize() const {
  WireWriter out;
  contact.put(out);
  for (const std::uint64_t number : {feed, catalog, bucket_limit}) out.put(number);
  out.put(receives);
  out.put_list(handles, [&](const auto& handle) {
    out.put_text(handle.first);
    out.put_text(handle.second);
  });
  return out.take();
}

Introduction Introduction::parse(std::span<const std::byte> wire) {
  WireReader in(wire);
  const auto number = [&] { return in.get<std::uint64_t>(); };
  const auto handle = [&] {
    return ZmqHandles::value_type{in.get_text(limits::kNameBytes), in.get_text(limits::kNameBytes)};
  };
  Introduction introduction{transport::Contact::get(in),
                            number(),
                            number(),
                            number(),
                            in.get_up_to(true),
                            in.get_list(limits::kWorkersPerRank, handle)};
  in.expect_end();
  return introduction;
}

Roster Roster::of(std::span<const Bytes> introductions) {
  Roster roster;
  std::uint64_t catalog = 0;
  for (int rank = 0; const Bytes& wire : introductions) {
    Introduction one = Introduction::parse(wire);
    std::ranges::move(one.handles, std::back_inserter(roster.handles));
    if (one.receives) {
      if (std::exchange(catalog, one.catalog) != one.catalog && !roster.receivers.empty()) {
        fail(Code::invalid_argument, "ranks {} and {} have the metas of different checkpoints",
             roster.receivers.back().rank, rank);
      }
      roster.receivers.push_back({rank, std::move(one.contact), one.feed});
      roster.bucket_limit = std::min<std::size_t>(roster.bucket_limit, one.bucket_limit);
    }
    ++rank;
  }
  return roster;
}

double memory_fraction_or_default(std::optional<double> given) {
  const double fraction =
      given ? *given : numeric_variable<double>("PS_MEM_FRACTION").value_or(0.9);
  if (std::isnan(fraction) || fraction <= 0 || fraction > 1) {
    fail(Code::invalid_argument,
         "the memory fraction (PS_MEM_FRACTION) must be above 0 and at most 1, got {}", fraction);
  }
  return fraction;
}

std::size_t bucket_limit(double fraction, int local_ranks) {
  const double gibibytes = numeric_variable<double>("PS_MAX_BUCKET_SIZE_GB").value_or(8);
  if (std::isnan(gibibytes) || gibibytes <= 0 || gibibytes > 1024) {
    fail(Code::invalid_argument, "PS_MAX_BUCKET_SIZE_GB must be above 0 and at most 1024, got {}",
         gibibytes);
  }
  const double share = fraction * static_cast<double>(free_memory_bytes()) / local_ranks / kSlots;
  return static_cast<std::size_t>(std::max(std::min(gibibytes * (1 << 30), share), 1.0));
}

}  // namespace rollcast
