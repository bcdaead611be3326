// Tries the ways to deliver, from the fastest down. All of it happens while the engines still
// serve.
#include <algorithm>
#include <set>

#include "base/environment.h"
#include "update/delivery/broadcast.h"
#include "update/delivery/direct.h"

namespace rollcast {
namespace {

// What a rank tells the others of its devices.
struct Bid {
  std::uint64_t budget = UINT64_MAX;  // Of memory on each.
  std::uint64_t bucket_bytes = 0;     // If its caller chose any. The first rank's counts.
  std::string collective;             // Its name, if this rank could broadcast with it.
  std::string place;                  // No two members of a communicator can share one.
  std::uint64_t token = 0;
  Bytes wanted;  // A bit for each tensor.

  Bytes serialize() const {
    WireWriter out;
    out.put(budget);
    out.put(bucket_bytes);
    out.put_text(collective);
    out.put_text(place);
    out.put(token);
    out.put_bytes(wanted);
    return out.take();
  }

  static Bid parse(std::span<const std::byte> wire) {
    WireReader in(wire);
    Bid bid{in.get<std::uint64_t>(),         in.get<std::uint64_t>(),
            in.get_text(limits::kNameBytes), in.get_text(limits::kAddressBytes),
            in.get<std::uint64_t>(),         {}};
    const auto wanted = in.get_bytes(limits::kTensors);
    bid.wanted.assign(wanted.begin(), wanted.end());
    return bid;
  }
};

std::byte bit_of(std::size_t tensor) { return std::byte{1} << tensor % 8; }

Error too_little_memory() {
  return {Code::out_of_memory, "a device has too little free memory for the largest tensor"};
}

// By what all of the job's ranks know, even those with no worker.
bool may_broadcast(const DeliverySetup& setup) {
  return setup.roster.receivers.size() >= 2 && is_switched_on("ROLLCAST_COLLECTIVE", true);
}

class Chooser {
 public:
  Chooser(const DeliverySetup& setup, std::span<const std::size_t> tensors)
      : setup_(setup), manifest_(setup.catalog->manifest()), tensors_(tensors), council_(setup) {
    std::vector<int> ranks;
    for (const Receiver& receiver : setup.roster.receivers) {
      if (receiver.rank < setup.station.placement().group.rank) ++me_;
      ranks.push_back(receiver.rank);
    }
    circle_ = setup.garage.take(ranks);
  }
  Chooser(const Chooser&) = delete;
  Chooser& operator=(const Chooser&) = delete;
  ~Chooser() { setup_.garage.put_back(std::move(circle_)); }

  std::unique_ptr<Delivery> choose() {
    for (const Bytes& said : council_.hear(bid().serialize())) {
      budget_ = std::min<std::size_t>(budget_, bids_.emplace_back(Bid::parse(said)).budget);
    }
    if (auto delivery = can_all_broadcast() ? try_broadcast() : nullptr) return delivery;
    std::optional<Schedule> direct = lanes_ ? open_for_direct() : std::nullopt;
    const auto relays = relays_for(direct ? direct->buffer_bytes : 0);
    if (direct) {
      return std::make_unique<DirectDelivery>(setup_, std::move(*direct), std::move(*lanes_),
                                              relays);
    }
    if (lanes_) lanes_->open(0, 0, setup_.wait());
    warn_once(fmt::format("weights will reach the engine through host memory, which is slower: {}",
                          obstacle_.what()));
    return deliver_from_host(setup_, tensors_, relays);
  }

 private:
  Bid bid() {
    Bid own{.bucket_bytes = setup_.options.bucket_bytes,
            .token = circle_.token,
            .wanted = Bytes(manifest_.entries().size() / 8 + 1)};
    for (const std::size_t tensor : tensors_) own.wanted[tensor / 8] |= bit_of(tensor);
    const auto failure = failure_of([&] {
      std::vector<std::shared_ptr<Device>> devices;
      for (const std::string& key : setup_.links.worker_keys()) {
        devices.push_back(setup_.garage.device_with(key));
        own.budget = std::min(own.budget, budget_on(*devices.back()));
      }
      lanes_ = std::make_unique<Lanes>(setup_.links, std::move(devices));
    });
    if (failure) obstacle_ = *failure;
    if (Collective* collective = own_collective()) {
      own.collective = collective->name();
      own.place = setup_.station.placement().host + lanes_->device(0).key();
    }
    return own;
  }

  std::uint64_t budget_on(Device& device) const {
    const auto free = static_cast<double>(device.free_bytes());
    return static_cast<std::uint64_t>(setup_.memory_fraction * free);
  }

  // Joining takes device memory that the bids counted as free: NCCL's is hundreds of megabytes.
  void measure_budget_again() {
    std::uint64_t own = budget_;
    failure_of([&] { own = budget_on(lanes_->device(0)); });
    WireWriter out;
    out.put(own);
    budget_ = SIZE_MAX;
    for (const Bytes& said : council_.hear(out.take())) {
      budget_ = std::min<std::size_t>(budget_, WireReader(said).get<std::uint64_t>());
    }
  }

  Collective* own_collective() {
    if (!lanes_ || lanes_->size() > 1 || !may_broadcast(setup_) || setup_.catalog->is_staged() ||
        setup_.garage.has_given_up_on(circle_.ranks)) {
      return nullptr;
    }
    if (auto failure = failure_of([&] { collective_ = lanes_->device(0).collective(); })) {
      give_up_broadcasting(*failure);
    }
    return collective_;
  }

  void give_up_broadcasting(const Error& reason) {
    setup_.garage.give_up_on(circle_.ranks);
    warn_once(
        fmt::format("each rank will fetch all weights itself, which is slower: {}", reason.what()));
  }

  bool can_all_broadcast() const {
    std::set<std::string_view> places;
    for (const Bid& one : bids_) {
      if (!one.collective.empty() && one.collective == bids_[0].collective)
        places.insert(one.place);
    }
    return places.size() == circle_.ranks.size();
  }

  std::vector<std::size_t> wanted_by_any() const {
    Bytes any(manifest_.entries().size() / 8 + 1);
    for (const Bid& one : bids_) {
      if (one.wanted.size() != any.size()) fail(Code::corrupt, "a rank has another manifest");
      std::ranges::transform(any, one.wanted, any.begin(), std::bit_or());
    }
    std::vector<std::size_t> tensors;
    for (std::size_t i = 0; i < manifest_.entries().size(); ++i) {
      if ((any[i / 8] & bit_of(i)) != std::byte{0}) tensors.push_back(i);
    }
    return tensors;
  }

  std::optional<std::size_t> bucket_bytes(std::span<const std::size_t> tensors,
                                          std::size_t buffers) const {
    return fit_buckets(device_bucket_sizes(manifest_, tensors, bids_[0].bucket_bytes,
                                           setup_.roster.bucket_limit, budget_),
                       buffers, budget_);
  }

  bool has_communicator() {
    const auto is_ours = [&](const Bid& one) { return one.token == circle_.token; };
    if (circle_.token != 0 && std::ranges::all_of(bids_, is_ours)) return true;
    const auto failure = join(setup_, *collective_, me_, circle_);
    if (failure) give_up_broadcasting(*failure);
    measure_budget_again();
    return !failure;
  }

  std::unique_ptr<Delivery> try_broadcast() {
    const std::vector<std::size_t> tensors = wanted_by_any();
    if (!bucket_bytes(tensors, 2) || !has_communicator()) return nullptr;
    for (const std::size_t berths : {2U, 1U}) {
      const auto bytes = bucket_bytes(tensors, berths + 1);
      if (!bytes) continue;
      Schedule schedule =
          schedule_broadcast(*setup_.catalog, setup_.roster.receivers, tensors, *bytes);
      std::vector<Buffer> buffers;
      auto failure = lanes_->open(1, schedule.buffer_bytes, setup_.wait());
      while (!failure && buffers.size() < berths) {
        failure = failure_of(
            [&] { buffers.push_back(lanes_->device(0).allocate(schedule.buffer_bytes)); });
      }
      failure = council_.first_of(failure);
      if (failure && failure->code() != Code::out_of_memory) break;
      if (failure) continue;
      return std::make_unique<BroadcastDelivery>(setup_, me_, std::move(schedule),
                                                 std::move(*lanes_), std::move(buffers), circle_);
    }
    return nullptr;
  }

  // A relay holds three of its own buckets, and frees none until all have paused. So a rank whose
  // first bucket is larger than that would wait for it in vain.
  std::span<const Receiver> relays_for(std::uint64_t bucket_bytes) const {
    WireWriter out;
    out.put(bucket_bytes);
    const std::vector<Bytes> all = council_.hear(out.take());
    const std::span receivers(setup_.roster.receivers);
    const bool are_alike = std::cmp_equal(std::ranges::count(all, all[0]), receivers.size());
    return are_alike ? receivers : receivers.subspan(static_cast<std::size_t>(me_), 1);
  }

  std::optional<Schedule> open_for_direct() {
    for (std::size_t slots = limits::kDeviceSlots; slots > 0; --slots) {
      const auto bytes = bucket_bytes(tensors_, slots);
      if (!bytes) continue;
      Schedule schedule = schedule_direct(manifest_, tensors_, *bytes);
      const auto failure = lanes_->open(std::clamp<std::size_t>(schedule.cargoes.size(), 1, slots),
                                        schedule.buffer_bytes, setup_.wait());
      if (!failure) return schedule;
      if (failure->code() == Code::out_of_memory) continue;
      obstacle_ = *failure;
      break;
    }
    return std::nullopt;
  }

  const DeliverySetup& setup_;
  const Manifest& manifest_;
  std::span<const std::size_t> tensors_;
  Council council_;
  int me_ = 0;  // Among the receivers.
  Circle circle_;
  std::unique_ptr<Lanes> lanes_;
  Collective* collective_ = nullptr;
  std::vector<Bid> bids_;
  std::size_t budget_ = SIZE_MAX;
  Error obstacle_ = too_little_memory();
};

}  // namespace

std::unique_ptr<Delivery> choose_delivery(const DeliverySetup& setup,
                                          std::span<const std::size_t> tensors) {
  const DeviceKind kind = setup.garage.device().kind();
  if (kind != DeviceKind::cpu && may_broadcast(setup)) prepare_collectives(kind);
  if (setup.links.empty() || kind == DeviceKind::cpu ||
      !std::ranges::all_of(setup.links.worker_keys(), is_accelerator_key)) {
    return deliver_from_host(setup, tensors, setup.roster.receivers);
  }
  return Chooser(setup, tensors).choose();
}

}  // namespace rollcast
