#include <map>

#include "base/parallel.h"
#include "checkpoint/delta/piece.h"
#include "checkpoint/delta/reader.h"
#include "model.h"
#include "rollcast/threads.h"

namespace rollcast::bench {
namespace {

// Far beyond the caches. A smaller checkpoint is repeated, which gains nothing: pieces are apart.
constexpr std::size_t kLeastBytes = 1'000'000'000;

struct Stretch {
  DType dtype;
  std::size_t offset;
  std::size_t size;
  delta::Piece piece;

  std::span<std::byte> of(Bytes& all) const { return std::span(all).subspan(offset, size); }
};

}  // namespace

Json run_delta(const Settings& settings) {
  const Checkpoint first = Checkpoint::open(settings.before);
  const Checkpoint second = Checkpoint::open(settings.after);
  const auto news = delta::by_name(second);
  std::vector<Stretch> stretches;
  Bytes before;
  Bytes after;
  while (before.size() < kLeastBytes) {
    for (const StoredTensor& tensor : first.tensors()) {
      for (std::size_t at = 0; at < tensor.bytes; at += limits::kPieceBytes) {
        const Stretch& added = stretches.emplace_back(
            tensor.dtype, before.size(), std::min(limits::kPieceBytes, tensor.bytes - at));
        before.resize(added.offset + added.size);
        after.resize(before.size());
        first.read(tensor, at, added.of(before));
        second.read(*news.at(tensor.name), at, added.of(after));
      }
    }
  }
  Bytes target(before.size());
  const auto on_each = [&](const auto& work) {
    return seconds_for(
        [&] { parallel_for(stretches.size(), [&](std::size_t i) { work(stretches[i]); }); });
  };
  const auto apply = [&](const Stretch& s) {
    delta::apply_piece(s.dtype, s.piece.seal, s.piece.code, s.of(target));
  };
  std::map<std::string, std::vector<double>> times;
  for (int round = 0; round < settings.rounds; ++round) {
    times["make"].push_back(on_each(
        [&](Stretch& s) { s.piece = delta::make_piece(s.dtype, s.of(before), s.of(after)); }));
    times["floor"].push_back(seconds_for([&] { plain_copy(before, target); }));
    times["apply"].push_back(on_each(apply));
    times["apply_to_a_copy"].push_back(on_each([&](const Stretch& s) {
      std::ranges::copy(s.of(before), s.of(target).begin());
      apply(s);
    }));
  }
  if (target != after) fail(Code::internal, "the delta did not restore the new values");
  Json result = {{"bytes", before.size()}, {"threads", get_num_threads()}};
  for (const auto& [name, seconds] : times) result[name] = median(seconds);
  return result;
}

}  // namespace rollcast::bench
