#include "update/neighbours.h"

namespace rollcast {

std::optional<Neighbours::Memory> Neighbours::obtain(const Place& place) {
  if (auto store = station_.find_store(place.store->id)) {
    own_stores_.push_back(store);
    return store;
  }
  const Holder& holder = catalog_.holders()[place.holder];
  if (holder.contact.zmq.empty()) fail(Code::not_found, "the checkpoint has been unregistered");
  if (!is_near(holder)) return std::nullopt;
  const auto [known, is_new] = borrowers_.try_emplace(place.holder);
  std::optional<transport::Borrower>& borrower = known->second;
  try {
    if (is_new) borrower.emplace(holder.contact);
    if (borrower) return borrower->borrow(place.store->id, transport::Wait(limits::kPromptReply));
  } catch (const Error& error) {
    if (error.code() != Code::unavailable) {
      fail(error.code(), "cannot map the store of rank {}: {}", holder.rank, error.what());
    }
    borrower.reset();
  }
  return std::nullopt;
}

}  // namespace rollcast
