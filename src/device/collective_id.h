// A vendor's id of a communicator, which is plain data, as the bytes that ranks pass around.
#pragma once

#include <cstring>

#include "base/fail.h"
#include "device/collective.h"

namespace rollcast {

template <typename Id>
std::vector<std::byte> bytes_of_id(const Id& id) {
  const auto bytes = std::as_bytes(std::span(&id, 1));
  return {bytes.begin(), bytes.end()};
}

template <typename Id>
Id id_in(const Membership& membership, std::string_view library) {
  Id id{};
  if (membership.id.size() != sizeof id) fail(Code::corrupt, "that is not an id of {}'s", library);
  std::memcpy(&id, membership.id.data(), sizeof id);
  return id;
}

}  // namespace rollcast
