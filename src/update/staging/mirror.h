// A host's own copy of the slices that its workers want, kept from one update to the next.
//
// It is patched in place, and knows for each cut which version it has. So an update that fails
// halfway leaves nothing wrong behind, only cuts of two versions.
//
// Calls for different cuts may run at once.
#pragma once

#include <memory>
#include <optional>

#include "update/staging/cutting.h"
#include "update/staging/excerpt.h"

namespace rollcast {

class Mirror {
 public:
  struct Content {
    ShardAddress origin;
    Digest digest;
  };

  const std::shared_ptr<SharedMemory>& memory() const { return memory_; }

  // Equal for mirrors that would ask for the same deltas.
  std::uint64_t fingerprint() const;

  // Makes room, and forgets what it has if that was cut otherwise. The calls below refer to this
  // cutting, which must outlive them.
  void lay_out(const Cutting& cutting);

  // Nothing, unless it came from another host and is intact.
  const std::optional<Content>& content_of(std::size_t cut) const { return contents_[cut]; }

  std::size_t bytes_in(std::size_t cut) const { return cutting_->cuts[cut].to.bytes(); }

  void copy(std::size_t cut, std::span<const std::byte> shard);

  // Applies a code of checkpoint/delta/codec.h. Throws unless the result has the digest.
  void patch(std::size_t cut, std::span<const std::byte> code, const Content& result);

  Bytes read(std::size_t cut) const;

  // Whole pieces came at this many bytes a second, when any last did. 0 if none have.
  double dense_rate = 0;

 private:
  std::span<std::byte> slice_of(const Cut& cut) const;

  std::shared_ptr<SharedMemory> memory_ = std::make_shared<SharedMemory>("rollcast-store");
  const Cutting* cutting_ = nullptr;
  Digest layout_{};
  std::vector<std::optional<Content>> contents_;
};

}  // namespace rollcast
