#include "update/staging/excerpt.h"

#include "checkpoint/delta/codec.h"

namespace rollcast {
namespace {

using transport::PieceLookup;

std::span<const std::byte> shard_in(const Store& store, std::size_t offset) {
  if (offset > store.bytes().size()) fail(Code::corrupt, "a shard lies outside its store");
  return store.bytes().subspan(offset);
}

}  // namespace

Bytes Excerpt::serialize() const {
  WireWriter out;
  out.put(dtype);
  region.put(out);
  out.put(needs_digest);
  out.put(base.has_value());
  if (base) {
    for (const std::uint64_t number : {base->store, base->offset}) out.put(number);
  }
  return out.take();
}

Excerpt Excerpt::parse(std::span<const std::byte> wire) {
  WireReader in(wire);
  Excerpt excerpt{.dtype = in.get_up_to(static_cast<DType>(kDTypeCount - 1)),
                  .region = Region::get(in),
                  .needs_digest = in.get_up_to(true)};
  if (in.get_up_to(true)) excerpt.base = {in.get<std::uint64_t>(), in.get<std::uint64_t>()};
  in.expect_end();
  const auto width = static_cast<std::size_t>(std::max(bits_of(excerpt.dtype) / 8, 1));
  if (excerpt.region.bytes() % width != 0) fail(Code::corrupt, "a region ends inside a value");
  return excerpt;
}

PieceLookup Excerpt::cut_from(const std::shared_ptr<const Store>& store, std::size_t offset,
                              const std::shared_ptr<const Store>& old) const {
  const auto make = [*this, store, offset, old] {
    thread_local Bytes gathered;
    thread_local Bytes old_gathered;
    const auto bytes = region.read(shard_in(*store, offset), gathered);
    PieceLookup found{PieceLookup::State::here, {bytes, store}};
    if (needs_digest) found.note = digest_of(bytes);
    if (old && base) {
      const auto before = region.read(shard_in(*old, base->offset), old_gathered);
      found.body = transport::Body::of(delta::encode(dtype, before, bytes));
    } else if (!region.is_contiguous()) {
      found.body = transport::Body::of({bytes.begin(), bytes.end()});
    }
    return found;
  };
  return {.state = PieceLookup::State::here, .make = make};
}

}  // namespace rollcast
