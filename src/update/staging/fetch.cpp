#include "update/staging/fetch.h"

#include "base/parallel.h"

namespace rollcast {
namespace {

// Enough for the holder's threads, the link and ours all to have work at once.
constexpr std::size_t kWindowBytes = 48 * limits::kMiB;
constexpr std::size_t kWindowCuts = 512;
constexpr std::size_t kCutsPerTurn = 16;

}  // namespace

Fetch::Fetch(Setup setup, std::vector<std::size_t> cuts)
    : setup_(std::move(setup)),
      cuts_(std::move(cuts)),
      pace_(setup_.mirror.dense_rate, setup_.cutting.slices.store_bytes()) {
  setup_.line.puller().tidy();
}

Fetch::Tally Fetch::run(transport::Seconds timeout, FunctionRef<void(const Tally&)> check) {
  transport::Wait wait(timeout);
  for (std::size_t next = 0; next < cuts_.size() || !questions_.empty(); check(tally_)) {
    while (next < cuts_.size() && bytes_asked_ < kWindowBytes && questions_.size() < kWindowCuts) {
      begin(cuts_[next++]);
    }
    Answers answers = collect();
    if (answers.empty()) {
      wait.check();
      continue;
    }
    parallel_for(answers.size(), [&](std::size_t i) { apply(answers[i]); });
    settle(answers);
    wait = transport::Wait(timeout);
  }
  setup_.mirror.dense_rate = pace_.dense_rate();
  return tally_;
}

// Replicas take turns, and each keeps its shards from one update to the next: it has their bases.
const Place* Fetch::place_for(const Cut& cut, std::size_t attempt) const {
  const auto places = setup_.catalog.places_of(cut.shard);
  return attempt < places.size() ? &places[(cut.shard + attempt) % places.size()] : nullptr;
}

ShardAddress Fetch::origin_of(const Cut& cut) const {
  const Place& place = *place_for(cut, 0);
  return {place.store->id, place.entry->offset};
}

std::optional<Source> Fetch::source_for(std::size_t cut, std::size_t attempt) const {
  const Cut& own = setup_.cutting.cuts[cut];
  if (const Receiver* upstream = setup_.upstream; upstream != nullptr && attempt-- == 0) {
    return Source{upstream->rank, &upstream->contact, {upstream->feed, cut, own.from.bytes()}};
  }
  const Place* place = place_for(own, attempt);
  if (place == nullptr) return std::nullopt;
  const Holder& holder = setup_.catalog.holders()[place->holder];
  return Source{
      holder.rank, &holder.contact, {place->store->id, place->entry->offset, own.from.bytes()}};
}

void Fetch::begin(std::size_t cut) {
  const Cut& own = setup_.cutting.cuts[cut];
  const auto content = setup_.deltas.value_or(true) ? setup_.mirror.content_of(cut) : std::nullopt;
  const ShardAddress origin = origin_of(own);
  if (content && (own.digest ? *own.digest == content->digest : origin == content->origin)) {
    setup_.mirror.patch(cut, {}, {origin, content->digest});
    if (setup_.relay != nullptr) setup_.relay->announce(cut, content->origin);
    tally_.weight_bytes += own.from.bytes();
    return;
  }
  // Down a chain, the first host has decided.
  const bool pays =
      setup_.deltas.has_value() || setup_.upstream != nullptr || pace_.favours_deltas();
  questions_[cut] = {0, content && pays ? std::optional(content->origin) : std::nullopt};
  bytes_asked_ += own.from.bytes();
  ask(cut, std::nullopt);
}

void Fetch::ask(std::size_t cut, std::optional<Error> last_failure) {
  const Cut& own = setup_.cutting.cuts[cut];
  const ManifestEntry& slice = setup_.cutting.slices.entries()[own.slice];
  Question& question = questions_.at(cut);
  const auto details = transport::Body::of(
      Excerpt{slice.dtype, own.from, question.base, own.digest == nullptr}.serialize());
  const auto source = [&](std::size_t attempt) { return source_for(cut, attempt); };
  setup_.line.ask({cut, slice.name, source, details}, question.attempt, std::move(last_failure));
}

Fetch::Answers Fetch::collect() {
  Answers answers;
  while (answers.size() < std::min(kCutsPerTurn, questions_.size())) {
    auto answer = setup_.line.puller().poll(limits::kPollInterval * (answers.empty() ? 1 : 0));
    if (!answer) break;
    answers.push_back(std::move(*answer));
  }
  return answers;
}

void Fetch::apply(transport::Puller::Answer& answer) const {
  if (answer.error) return;
  const Cut& own = setup_.cutting.cuts[answer.tag];
  answer.error = failure_of([&] {
    setup_.mirror.patch(answer.tag, answer.piece.bytes,
                        {origin_of(own), own.digest ? *own.digest : answer.note});
    if (setup_.relay == nullptr) return;
    setup_.relay->announce(answer.tag, questions_.at(answer.tag).base, answer.piece.bytes);
  });
}

void Fetch::settle(const Answers& answers) {
  std::size_t asked_as_deltas = 0;
  std::size_t asked_whole = 0;
  for (const transport::Puller::Answer& answer : answers) {
    Question& question = questions_.at(answer.tag);
    tally_.network_bytes += answer.piece.bytes.size();
    if (!answer.error) {
      const std::size_t bytes = setup_.mirror.bytes_in(answer.tag);
      (question.base ? asked_as_deltas : asked_whole) += bytes;
      bytes_asked_ -= bytes;
      tally_.weight_bytes += bytes;
      questions_.erase(answer.tag);
    } else if (question.base && !setup_.mirror.content_of(answer.tag)) {
      question.base.reset();  // The fault may have been in our copy.
      ask(answer.tag, answer.error);
    } else {
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is the source that was asked.
      const Source source = *source_for(answer.tag, question.attempt++);
      ask(answer.tag, setup_.line.blame(source, *answer.error, answer.is_server_lost));
    }
  }
  // The first answers also waited for the connection.
  const auto now = std::chrono::steady_clock::now();
  if (last_arrival_) pace_.count(asked_as_deltas, asked_whole, now - *last_arrival_);
  last_arrival_ = now;
}

}  // namespace rollcast
