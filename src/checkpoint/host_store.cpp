#include "checkpoint/host_store.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/random.h"

namespace rollcast {

HostStore::HostStore(std::shared_ptr<const SharedMemory> memory, Manifest manifest)
    : memory_(std::move(memory)), manifest_(std::move(manifest)), id_(fresh_random() >> 12) {}

const std::vector<Digest>& HostStore::digests(FunctionRef<void()> check_cancelled) const {
  constexpr std::size_t kPiecesPerCheck = 512;
  const std::scoped_lock lock(digesting_);
  if (!digests_.empty()) return digests_;
  std::vector<std::span<const std::byte>> pieces;
  for (const ManifestEntry& entry : manifest_.entries()) {
    for (std::size_t at = 0, size = entry.bytes(); at < size; at += limits::kPieceBytes) {
      pieces.push_back(
          bytes().subspan(entry.offset + at, std::min(limits::kPieceBytes, size - at)));
    }
  }
  std::vector<Digest> digests(pieces.size());
  for (std::size_t first = 0; first < pieces.size(); first += kPiecesPerCheck) {
    check_cancelled();
    parallel_for(std::min(kPiecesPerCheck, pieces.size() - first),
                 [&](std::size_t i) { digests[first + i] = digest_of(pieces[first + i]); });
  }
  digests_ = std::move(digests);
  return digests_;
}

}  // namespace rollcast
