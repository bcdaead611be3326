// What a puller and a piece server say to each other. Each request gets one reply.
//
// A request's body, if it has one, and a reply's note mean something only to their users.
#pragma once

#include <array>
#include <cstdint>

#include "transport/contact.h"

namespace rollcast::transport {

struct PieceKey {
  std::uint64_t source;  // A store, or the feed of an update under way.
  std::uint64_t offset;
  std::uint64_t bytes;
};

using Note = std::array<std::byte, 16>;

namespace pieces {

inline constexpr std::uint32_t kMark = 0x50504352;  // "RCPP"
inline constexpr std::uint16_t kVersion = 1;
inline constexpr std::uint64_t kPing = 0;  // A ticket that asks only for a sign of life.

struct Request {
  Secret secret;
  std::uint64_t ticket;
  PieceKey key;

  Bytes encode() const {
    WireWriter out;
    out.put(kMark);
    out.put(kVersion);
    secret.put(out);
    for (const std::uint64_t number : {ticket, key.source, key.offset, key.bytes}) out.put(number);
    return out.take();
  }

  static Request parse(std::span<const std::byte> head) {
    WireReader in(head);
    in.expect_protocol(kMark, kVersion);
    const auto number = [&] { return in.get<std::uint64_t>(); };
    const Request request{Secret::get(in), number(), {number(), number(), number()}};
    in.expect_end();
    return request;
  }
};

enum class Verdict : std::uint8_t { here, not_held, not_allowed };

// With `here`, the body is the piece.
struct Reply {
  std::uint64_t ticket;
  Verdict verdict;
  Note note{};

  Bytes encode() const {
    WireWriter out;
    out.put(kMark);
    out.put(kVersion);
    out.put(ticket);
    out.put(verdict);
    for (const std::byte byte : note) out.put(byte);
    return out.take();
  }

  static Reply parse(std::span<const std::byte> head) {
    WireReader in(head);
    in.expect_protocol(kMark, kVersion);
    Reply reply{in.get<std::uint64_t>(), in.get_up_to(Verdict::not_allowed)};
    for (std::byte& byte : reply.note) byte = std::byte{in.get<std::uint8_t>()};
    in.expect_end();
    return reply;
  }
};

}  // namespace pieces
}  // namespace rollcast::transport
