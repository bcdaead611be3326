#include "update/delivery/council.h"

#include <algorithm>

#include "base/random.h"
#include "update/errand.h"

namespace rollcast {
namespace {

// Joining blocks until all have come, so those that have must hear if another cannot.
std::optional<Error> await_all(const Council& council, Errand& joining,
                               transport::Seconds timeout) {
  const transport::Wait wait(timeout);
  for (;;) {
    const bool is_done = joining.ends_within(limits::kPollInterval);
    auto failure =
        council.first_of(failure_of([&] { is_done ? joining.finish(wait) : wait.check(); }));
    if (failure) return failure;
    if (std::ranges::all_of(council.hear(Bytes(is_done ? 0 : 1)), &Bytes::empty)) return {};
  }
}

}  // namespace

std::vector<Bytes> Council::hear(Bytes own) const {
  own.emplace_back();  // So that it is not silence.
  std::vector<Bytes> all = round_.exchange(std::move(own), check_);
  std::erase_if(all, [](const Bytes& said) { return said.empty(); });
  for (Bytes& said : all) said.pop_back();
  return all;
}

std::optional<Error> Council::first_of(const std::optional<Error>& own) const {
  WireWriter out;
  if (own) out.put_error(*own);
  for (const Bytes& said : hear(out.take())) {
    if (!said.empty()) return WireReader(said).get_error();
  }
  return std::nullopt;
}

std::optional<Error> join(const DeliverySetup& setup, Collective& collective, int me,
                          Circle& circle) {
  const Council council(setup);
  discard(std::move(circle.communicator));
  circle.token = 0;

  WireWriter out;
  const auto no_id = failure_of([&] {
    out.put(fresh_random() | 1);
    if (me == 0) out.put_bytes(collective.new_id());
  });
  if (auto failure = council.first_of(no_id)) return failure;
  const Bytes first = council.hear(out.take()).front();
  WireReader in(first);
  const auto token = in.get<std::uint64_t>();
  const auto id = in.get_bytes(limits::kAddressBytes);
  const Membership membership{{id.begin(), id.end()},
                              me,
                              static_cast<int>(circle.ranks.size()),
                              circle.ranks[static_cast<std::size_t>(me)]};

  // The thread may be left behind, so it owns the collective's device, and a place for the result.
  const auto device = setup.garage.device_with(setup.links.worker_keys()[0]);
  const std::shared_ptr<std::shared_ptr<Communicator>> joined(
      new std::shared_ptr<Communicator>, [](std::shared_ptr<Communicator>* last) {
        discard(std::move(*last));
        delete last;
      });
  Errand joining([device, &collective, membership, joined](const std::stop_token& stop) {
    // Libraries connect, and take their memory, only at the first broadcast.
    const Buffer probe = device->allocate(1);
    auto communicator = collective.join(membership, stop);
    communicator->broadcast({{{{probe.get(), 1}, 0}}}, stop);
    *joined = std::move(communicator);
  });
  auto failure =
      await_all(council, joining,
                std::min<transport::Seconds>(setup.options.timeout / 2, limits::kJoinTimeout));
  if (!failure) circle = {std::move(circle.ranks), token, std::move(*joined)};
  return failure;
}

}  // namespace rollcast
