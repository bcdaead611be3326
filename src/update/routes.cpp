#include "update/routes.h"

#include <algorithm>
#include <unordered_map>

namespace rollcast {

Routes::Routes(const Catalog& catalog, std::span<const Receiver> receivers, int me)
    : catalog_(catalog) {
  std::unordered_map<std::string_view, std::size_t> hosts;
  std::vector<const Receiver*> leaders;
  for (const Receiver& receiver : receivers) {
    const auto [host, is_new] = hosts.emplace(receiver.contact.host, leaders.size());
    if (is_new) leaders.push_back(&receiver);
    if (receiver.rank == me) host_ = host->second;
  }
  if (catalog.is_staged()) return;  // The others have other catalogs.
  if (leaders[host_]->rank != me) leader_ = leaders[host_];
  if (leaders.size() > 1) upstream_ = leaders[(host_ + leaders.size() - 1) % leaders.size()];
  for (const Holder& holder : catalog.holders()) {
    const auto host = hosts.find(holder.contact.host);
    hosts_of_holders_.push_back(host != hosts.end() ? std::optional(host->second) : std::nullopt);
  }
}

const Receiver* Routes::relay_for(std::size_t tensor) const {
  if (leader_ != nullptr || upstream_ == nullptr) return leader_;
  bool starts_in_ring = false;
  for (const Place& place : catalog_.places_of(tensor)) {
    if (catalog_.holders()[place.holder].contact.host == upstream_->contact.host) return nullptr;
    starts_in_ring |= hosts_of_holders_[place.holder].has_value();
  }
  return host_ == 0 && !starts_in_ring ? nullptr : upstream_;
}

const Place* Routes::place_for(std::size_t tensor, std::size_t attempt) const {
  const auto places = catalog_.places_of(tensor);
  // Replicas take turns, so that each gives up a share of its link.
  return attempt < places.size() ? &places[(tensor + host_ + attempt) % places.size()] : nullptr;
}

}  // namespace rollcast
