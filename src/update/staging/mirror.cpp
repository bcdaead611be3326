#include "update/staging/mirror.h"

#include "checkpoint/delta/codec.h"

namespace rollcast {
namespace {

Bytes& this_threads_scratch() {
  thread_local Bytes scratch;
  return scratch;
}

}  // namespace

std::uint64_t Mirror::fingerprint() const {
  return fingerprint_of(contents_, [](const auto& one) { return one ? one->origin.store : 0; });
}

void Mirror::lay_out(const Cutting& cutting) {
  memory_->reserve(cutting.slices.store_bytes());
  cutting_ = &cutting;
  if (std::exchange(layout_, cutting.layout) != cutting.layout) contents_.clear();
  contents_.resize(cutting.cuts.size());
}

std::span<std::byte> Mirror::slice_of(const Cut& cut) const {
  return memory_->bytes().subspan(cutting_->slices.entries()[cut.slice].offset);
}

void Mirror::copy(std::size_t cut, std::span<const std::byte> shard) {
  const Cut& own = cutting_->cuts[cut];
  contents_[cut].reset();
  own.to.write(own.from.read(shard, this_threads_scratch()), slice_of(own));
}

void Mirror::patch(std::size_t cut, std::span<const std::byte> code, const Content& result) {
  const Cut& own = cutting_->cuts[cut];
  const auto check = [&](std::span<const std::byte> bytes) {
    if (digest_of(bytes) == result.digest) return;
    fail(Code::corrupt, "what it sent does not match its digest");
  };
  const auto before = std::exchange(contents_[cut], std::nullopt);
  if (code.size() == own.to.bytes()) {
    check(code);
    own.to.write(code, slice_of(own));
  } else if (!before) {
    fail(Code::corrupt, "it sent {} bytes, not {}", code.size(), own.to.bytes());
  } else if (!code.empty() || before->digest != result.digest) {
    own.to.edit(slice_of(own), this_threads_scratch(), [&](std::span<std::byte> values) {
      delta::decode(cutting_->slices.entries()[own.slice].dtype, code, values);
      check(values);
    });
  }
  contents_[cut] = result;
}

Bytes Mirror::read(std::size_t cut) const {
  const Cut& own = cutting_->cuts[cut];
  const auto bytes = own.to.read(slice_of(own), this_threads_scratch());
  return {bytes.begin(), bytes.end()};
}

}  // namespace rollcast
