#include "update/delivery/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace rollcast {
namespace {

// What the vendors' allocators give, and so what kernels may count on.
constexpr std::size_t kAlignment = 256;
// A smaller copy is over before the next can be started.
constexpr std::size_t kLeastWantedBytes = 256 * limits::kMiB;

std::vector<Bucket> cut(const Manifest& manifest, std::span<const std::size_t> tensors,
                        std::size_t bucket_bytes) {
  return plan_buckets(manifest, tensors, bucket_bytes, [](std::size_t) { return true; });
}

Schedule lay_out(const std::vector<Bucket>& buckets,
                 FunctionRef<int(std::size_t tensor, std::size_t bucket)> root_of) {
  Schedule schedule;
  for (const Bucket& bucket : buckets) {
    Cargo cargo;
    for (const Part& part : bucket) {
      cargo.seats.push_back({part, 0, root_of(part.tensor, schedule.cargoes.size())});
    }
    std::ranges::stable_sort(cargo.seats, {}, &Seat::root);
    for (Seat& seat : cargo.seats) {
      seat.offset = cargo.bytes;
      cargo.bytes += (seat.part.bytes + kAlignment - 1) / kAlignment * kAlignment;
    }
    std::ranges::sort(cargo.seats, {}, [](const Seat& seat) { return seat.part.tensor; });
    schedule.buffer_bytes = std::max(schedule.buffer_bytes, cargo.bytes);
    schedule.cargoes.push_back(std::move(cargo));
  }
  return schedule;
}

class Roots {
 public:
  Roots(const Catalog& catalog, std::span<const Receiver> receivers)
      : catalog_(catalog), receivers_(receivers.size()) {
    std::map<std::string_view, int> by_address;
    for (int i = 0; const Receiver& receiver : receivers) {
      by_address[receiver.contact.lender] = i;
      by_host_[receiver.contact.host].push_back(i++);
    }
    for (const Holder& holder : catalog.holders()) {
      const auto same = by_address.find(holder.contact.lender);
      of_holders_.push_back(same != by_address.end() ? std::optional(same->second) : std::nullopt);
    }
  }

  // `turn` spreads the work where there is a choice.
  int of(std::size_t tensor, std::size_t turn) const {
    std::vector<int> holding;
    const std::vector<int>* near = nullptr;
    for (const Place& place : catalog_.places_of(tensor)) {
      if (const auto receiver = of_holders_[place.holder]) holding.push_back(*receiver);
      const auto host = by_host_.find(catalog_.holders()[place.holder].contact.host);
      if (host != by_host_.end()) near = &host->second;
    }
    if (holding.size() == receivers_) return kEachRank;
    if (!holding.empty()) return holding[turn % holding.size()];
    return near ? (*near)[turn % near->size()] : static_cast<int>(turn % receivers_);
  }

 private:
  const Catalog& catalog_;
  std::size_t receivers_;
  std::map<std::string_view, std::vector<int>> by_host_;
  std::vector<std::optional<int>> of_holders_;
};

// Each root's first bucket, then each one's second, and so on. A tensor's stretches stay together.
void take_turns(std::vector<Cargo>& cargoes) {
  std::map<int, std::size_t> turns_of_root;
  std::vector<std::pair<std::size_t, Cargo>> by_turn;
  for (Cargo& cargo : cargoes) {
    const Seat& first = cargo.seats.front();
    const std::size_t turn =
        first.part.begin > 0 ? by_turn.back().first : turns_of_root[first.root]++;
    by_turn.emplace_back(turn, std::move(cargo));
  }
  std::ranges::stable_sort(by_turn, {}, [](const auto& one) { return one.first; });
  for (std::size_t i = 0; i < cargoes.size(); ++i) cargoes[i] = std::move(by_turn[i].second);
}

}  // namespace

BucketSizes device_bucket_sizes(const Manifest& manifest, std::span<const std::size_t> tensors,
                                std::size_t chosen, std::size_t limit, std::size_t budget) {
  std::size_t largest = 0;
  for (const std::size_t i : tensors) largest = std::max(largest, manifest.entries()[i].bytes());
  const std::size_t ample =
      std::max({choose_bucket_bytes(manifest, limit), largest, kLeastWantedBytes});
  const std::size_t wanted = chosen > 0 ? chosen : std::min(ample, limit);
  return {wanted, largest, largest_layer(manifest, std::min(wanted, budget))};
}

std::optional<std::size_t> fit_buckets(BucketSizes sizes, std::size_t buffers, std::size_t budget) {
  if (sizes.largest_tensor > sizes.wanted) budget -= std::min(budget, sizes.largest_tensor);
  const std::size_t least =
      std::clamp<std::size_t>(std::max(sizes.largest_tensor, sizes.largest_layer), 1, sizes.wanted);
  if (least > budget / buffers) return std::nullopt;
  return std::clamp(budget / (buffers + 1), least, sizes.wanted);
}

Schedule schedule_direct(const Manifest& manifest, std::span<const std::size_t> tensors,
                         std::size_t bucket_bytes) {
  return lay_out(cut(manifest, tensors, bucket_bytes),
                 [](std::size_t, std::size_t) { return kEachRank; });
}

Schedule schedule_broadcast(const Catalog& catalog, std::span<const Receiver> receivers,
                            std::span<const std::size_t> tensors, std::size_t bucket_bytes) {
  const Roots roots(catalog, receivers);
  Schedule schedule =
      lay_out(cut(catalog.manifest(), tensors, bucket_bytes),
              [&](std::size_t tensor, std::size_t turn) { return roots.of(tensor, turn); });
  take_turns(schedule.cargoes);
  return schedule;
}

}  // namespace rollcast
