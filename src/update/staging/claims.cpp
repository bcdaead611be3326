#include "update/staging/claims.h"

#include <map>

namespace rollcast {

Bytes Claim::serialize() const {
  WireWriter out;
  out.put(bases);
  for (const std::byte byte : layout) out.put(byte);
  return out.take();
}

Claim Claim::parse(std::span<const std::byte> wire) {
  WireReader in(wire);
  Claim claim{{}, in.get<std::uint64_t>()};
  for (std::byte& byte : claim.layout) byte = std::byte{in.get<std::uint8_t>()};
  in.expect_end();
  return claim;
}

Role Role::of(int me, std::span<const Receiver> receivers, std::span<const Bytes> said) {
  const Claim own = Claim::parse(said[static_cast<std::size_t>(me)]);
  Role role;
  std::map<std::string_view, const Receiver*> firsts;  // By host.
  for (const Receiver& receiver : receivers) {
    const Bytes& wire = said[static_cast<std::size_t>(receiver.rank)];
    if (wire.empty()) continue;
    const Claim claim = Claim::parse(wire);
    if (claim.layout != own.layout) continue;
    const auto [first, is_first] = firsts.emplace(receiver.contact.host, &receiver);
    if (receiver.rank == me && !is_first) return {first->second};
    if (!is_first || claim.bases != own.bases) continue;
    if (receiver.rank < me) role.upstream = &receiver;
    role.has_follower |= receiver.rank > me;
  }
  return role;
}

}  // namespace rollcast
