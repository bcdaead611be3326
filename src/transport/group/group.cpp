#include "transport/group/group.h"

#include "transport/zmq/zmq_port.h"

namespace rollcast::transport {

void Round::enter(const std::string& operation, const std::function<void()>& check_cancelled) {
  if (member_ == nullptr) return;
  member_->enter(operation, timeout_ + limits::kPromptReply, Wait(timeout_, check_cancelled));
  entered_ = true;
}

std::vector<Bytes> Round::exchange(Bytes contribution,
                                   const std::function<void()>& check_cancelled) {
  std::vector<Bytes> all;
  if (member_ == nullptr) {
    all.push_back(std::move(contribution));
    return all;
  }
  const Bytes shared =
      member_->exchange(std::move(contribution), Wait(limits::kLongestTimeout, check_cancelled));
  WireReader in(shared);
  return in.get_list(limits::kRanks, [&] {
    const auto bytes = in.get_bytes(limits::kMessageBytes);
    return Bytes(bytes.begin(), bytes.end());
  });
}

void Round::check() {
  if (entered_) member_->check();
}

void Round::abandon(const Error& error) {
  entered_ = false;
  if (member_ != nullptr) member_->leave(error);
}

Group::Group(const GroupOptions& options) {
  if (options.ranks == 1) return;
  if (options.rank == 0) {
    hub_ = std::make_unique<group::Hub>(open_zmq_port(options.token, options.hub), options.ranks);
  }
  member_ = std::make_unique<group::Member>(open_zmq_port(options.token),
                                            hub_ ? hub_->address() : options.hub.text(),
                                            options.rank, options.ranks);
}

void Group::run(Seconds timeout, FunctionRef<void(Round&)> operation) {
  check_timeout(timeout);
  if (busy_.test_and_set()) {
    fail(Code::unavailable, "another update or gathering is under way; wait until it has ended");
  }
  Round round(member_.get(), timeout);
  try {
    operation(round);
  } catch (...) {
    round.abandon(current_error());
    busy_.clear();
    throw;
  }
  if (member_) member_->leave(std::nullopt);
  busy_.clear();
}

}  // namespace rollcast::transport
