#include "update/routes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

namespace rollcast {
namespace {

Holder holder_on(int host, const std::string& tensor) {
  const Manifest manifest = Manifest::lay_out({{tensor, DType::u8, {1}, Slice::whole({1})}});
  return {0, {.host = std::to_string(host), .zmq = "somewhere"}, "", {{1, manifest, {Digest{}}}}};
}

// Follows every rank's route, and returns how many copies of the tensor each host sends to others.
std::map<std::string, int> copies_sent(const Catalog& catalog, int hosts, int ranks_per_host) {
  std::vector<Receiver> receivers(static_cast<std::size_t>(hosts) *
                                  static_cast<std::size_t>(ranks_per_host));
  for (int rank = 0; Receiver& receiver : receivers) {
    receiver = {rank, {.host = std::to_string(rank / ranks_per_host)}, 0};
    ++rank;
  }
  std::map<std::string, int> sent;
  std::map<int, int> relay_of;
  for (const Receiver& me : receivers) {
    const auto is_here = [&](const Holder& holder) {
      return holder.contact.host == me.contact.host;
    };
    if (std::ranges::any_of(catalog.holders(), is_here)) continue;
    const Routes routes(catalog, receivers, me.rank);
    const Receiver* relay = routes.relay_for(0);
    const std::string& from =
        (relay ? relay->contact : catalog.holders()[routes.place_for(0, 0)->holder].contact).host;
    if (from != me.contact.host) ++sent[from];
    if (relay) relay_of[me.rank] = relay->rank;
  }
  for (auto [rank, upstream] : relay_of) {
    for (int hops = 0; relay_of.contains(upstream); upstream = relay_of[upstream]) {
      if (++hops > hosts) throw std::logic_error("the relays wait for each other in a circle");
    }
  }
  return sent;
}

TEST(Routes, EveryLinkCarriesATensorOnceAtAThousandRanks) {
  for (const int host : {0, 77, 127, 500}) {  // The last is outside the job.
    const auto sent = copies_sent(Catalog({holder_on(host, "w")}), 128, 8);
    EXPECT_EQ(sent.size(), host < 128 ? 127 : 128);
    for (const auto& [from, copies] : sent) EXPECT_EQ(copies, 1) << from;
  }
}

TEST(Routes, EveryReplicaIsTriedOnce) {
  const Catalog catalog({holder_on(5, "w"), holder_on(6, "w")});
  const std::array receivers = {Receiver{0, {.host = "0"}, 0}};
  const Routes routes(catalog, receivers, 0);
  EXPECT_EQ(routes.relay_for(0), nullptr);
  EXPECT_EQ(routes.place_for(0, 0)->holder + routes.place_for(0, 1)->holder, 1);
  EXPECT_EQ(routes.place_for(0, 2), nullptr);
}

}  // namespace
}  // namespace rollcast
