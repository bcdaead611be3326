#include "update/staging/staging.h"

#include <algorithm>

#include "base/parallel.h"
#include "update/neighbours.h"
#include "update/staging/claims.h"
#include "update/staging/fetch.h"

namespace rollcast {
namespace {

constexpr std::size_t kCopiesPerCheck = 128;

// The mirror's store can be found for as long as someone has the catalog.
struct Staged {
  Staged(std::vector<Holder> holders, std::shared_ptr<const Catalog> parent,
         std::shared_ptr<const Store> own)
      : catalog(std::move(holders), *parent), origin(std::move(parent)), store(std::move(own)) {}

  Catalog catalog;
  std::shared_ptr<const Catalog> origin;
  std::shared_ptr<const Store> store;
};

class Staging : StagingSetup {
 public:
  Staging(const StagingSetup& setup, Occasion occasion, std::shared_ptr<const Catalog> catalog)
      : StagingSetup(setup),
        occasion_(occasion),
        catalog_(std::move(catalog)),
        neighbours_(station, *catalog_) {}

  std::shared_ptr<const Catalog> run(std::span<const Want> wants) {
    std::vector<Want> lacking;
    bool needs_cutting = false;
    for (const Want& want : wants) {
      const auto shard = catalog_->find(want);
      needs_cutting |= !shard;
      if (!shard || !is_near(*shard)) lacking.push_back(want);
    }
    if (!does_any(occasion_ == Occasion::before_request ? !lacking.empty() : needs_cutting)) {
      return catalog_;
    }
    on_progress(0, 0);
    cutting_ = Cutting::of(*catalog_, lacking);
    claim();
    if (!reserve()) return catalog_;
    if (mirror_) fill();
    return lend();
  }

 private:
  bool is_near(std::size_t shard) const {
    return std::ranges::any_of(catalog_->places_of(shard), [&](const Place& place) {
      return neighbours_.is_near(catalog_->holders()[place.holder]);
    });
  }

  bool does_any(bool own) {
    return !std::ranges::all_of(round.exchange(Bytes(own ? 1 : 0), check), &Bytes::empty);
  }

  void claim() {
    if (!cutting_.slices.entries().empty()) mirror_ = station.mirror(occasion_index());
    const auto said = round.exchange(
        mirror_ ? Claim{cutting_.layout, mirror_->fingerprint()}.serialize() : Bytes(), check);
    if (mirror_) role_ = Role::of(station.placement().group.rank, roster.receivers, said);
    if (role_.lender != nullptr) mirror_.reset();
  }

  // Whole tensors can still stream past a host that has no room for them.
  bool reserve() {
    const auto failure = failure_of([&] {
      if (mirror_) within("cannot stage the weights", [&] { mirror_->lay_out(cutting_); });
    });
    const bool can_stream = occasion_ == Occasion::before_request;
    if (failure && (failure->code() != Code::out_of_memory || !can_stream)) throw Error(*failure);
    if (failure) {
      warn_once(fmt::format("{}; they will cross the network during the pause", failure->what()));
    } else if (role_.has_follower) {
      relay_.emplace(station, feed_id, *mirror_, cutting_.cuts.size());
    }
    return !does_any(failure.has_value());
  }

  void fill() {
    if (feeds_accelerators) pin_if_possible(*mirror_->memory(), garage.device());
    std::vector<std::pair<std::size_t, std::span<const std::byte>>> copies;
    std::vector<std::size_t> remote;
    for (std::size_t cut = 0; cut < cutting_.cuts.size(); ++cut) {
      const auto shard = map(cutting_.cuts[cut].shard);
      if (shard.empty()) {
        remote.push_back(cut);
      } else {
        copies.emplace_back(cut, shard);
      }
    }
    const std::size_t total = cutting_.slices.store_bytes();
    std::size_t copied = 0;
    for (std::span rest(copies); !rest.empty(); check()) {
      const auto some = rest.first(std::min(rest.size(), kCopiesPerCheck));
      parallel_for(some.size(), [&](std::size_t i) {
        mirror_->copy(some[i].first, some[i].second);
        if (relay_) relay_->announce(some[i].first);
      });
      for (const auto& [cut, shard] : some) copied += mirror_->bytes_in(cut);
      on_progress(copied, total);
      rest = rest.subspan(some.size());
    }
    if (remote.empty()) return;
    fetch(std::move(remote), [&](const Fetch::Tally& so_far) {
      on_progress(copied + so_far.weight_bytes, total);
      check();
    });
  }

  // Nothing, if it is on another host.
  std::span<const std::byte> map(std::size_t shard) {
    for (const Place& place : catalog_->places_of(shard)) {
      const auto [known, is_new] = mapped_.try_emplace(place.store);
      if (const auto memory = is_new ? neighbours_.obtain(place) : std::nullopt) {
        const auto* own = std::get_if<std::shared_ptr<const Store>>(&*memory);
        if (own == nullptr) views_.push_back(garage.mapped_stores().map(std::get<1>(*memory)));
        known->second = own != nullptr ? (*own)->bytes() : views_.back()->bytes();
        if (known->second.size() < place.store->manifest.store_bytes()) {
          fail(Code::corrupt, "a store is smaller than the metas say");
        }
      }
      if (!known->second.empty()) return known->second.subspan(place.entry->offset);
    }
    return {};
  }

  void fetch(std::vector<std::size_t> cuts, FunctionRef<void(const Fetch::Tally&)> meanwhile) {
    // Hosts that want different things start at different places, and so with different holders.
    std::size_t start = 0;
    std::memcpy(&start, cutting_.layout.data(), sizeof start);
    std::ranges::rotate(cuts, cuts.begin() + static_cast<std::ptrdiff_t>(start % cuts.size()));

    const Place& first = catalog_->places_of(cutting_.cuts[cuts[0]].shard)[0];
    const Line line = station.line_to(*catalog_, first, roster.receivers);
    const Fetch::Tally tally = Fetch({*catalog_, cutting_, *mirror_, line, role_.upstream,
                                      relay_ ? &*relay_ : nullptr, options.deltas},
                                     std::move(cuts))
                                   .run(options.timeout, meanwhile);
    report.transport = line.transport();
    report.network_bytes += tally.network_bytes;
    report.saved_bytes += tally.weight_bytes - std::min(tally.weight_bytes, tally.network_bytes);
  }

  std::shared_ptr<const Catalog> lend() {
    std::shared_ptr<const Store> store;
    WireWriter out;
    if (mirror_) {
      store = std::make_shared<const Store>(mirror_->memory(), cutting_.slices);
      station.offer_staged(occasion_index(), store);
      out.put(store->id());
    }
    const std::vector<Bytes> ids = round.exchange(out.take(), check);

    std::vector<Holder> holders;
    std::ranges::copy_if(catalog_->holders(), std::back_inserter(holders),
                         [&](const Holder& holder) { return neighbours_.is_near(holder); });
    if (store) {
      holders.push_back({station.placement().group.rank, {}, {}, {{store->id(), cutting_.slices}}});
    } else if (const Receiver* lender = role_.lender) {
      const auto id = WireReader(ids[static_cast<std::size_t>(lender->rank)]).get<std::uint64_t>();
      holders.push_back({lender->rank, lender->contact, {}, {{id, cutting_.slices}}});
    }
    const auto staged = std::make_shared<const Staged>(std::move(holders), catalog_, store);
    return {staged, &staged->catalog};
  }

  std::size_t occasion_index() const { return static_cast<std::size_t>(occasion_); }

  Occasion occasion_;
  std::shared_ptr<const Catalog> catalog_;
  Neighbours neighbours_;
  std::map<const StoreRecord*, std::span<const std::byte>> mapped_;
  std::vector<std::shared_ptr<PrivateView>> views_;
  Cutting cutting_;
  Role role_;
  std::shared_ptr<Mirror> mirror_;  // Null if this rank has none to fill.
  std::optional<Relay> relay_;
};

}  // namespace

std::shared_ptr<const Catalog> stage(const StagingSetup& setup, Occasion occasion,
                                     std::shared_ptr<const Catalog> catalog,
                                     std::span<const Want> wants) {
  return Staging(setup, occasion, std::move(catalog)).run(wants);
}

}  // namespace rollcast
