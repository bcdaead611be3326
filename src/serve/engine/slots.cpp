#include "serve/engine/slots.h"

#include <algorithm>
#include <utility>

namespace rollcast::serve {
namespace {

// Waiting costs a step, which is worth it only to save this many tokens.
constexpr std::size_t kWorthWaiting = 4;

// Most answers end long before their limit, so a sample is admitted with room for only so many
// more.
constexpr std::size_t kReservedTokens = 256;

std::size_t claim_of(const Sequence& sequence) {
  return std::min(sequence.longest(), sequence.length() + kReservedTokens);
}

std::size_t common_start(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace

Slots::Slots(Decoder& decoder, const Capacity& capacity)
    : decoder_(decoder), total_tokens_(capacity.total_tokens), slots_(capacity.sequences) {
  for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].index = i;
}

std::vector<Sequence*> Slots::running() {
  std::vector<Sequence*> sequences;
  for (Slot& slot : slots_) {
    if (slot.sequence) sequences.push_back(&*slot.sequence);
  }
  return sequences;
}

void Slots::balance(std::deque<Sequence>& queue) {
  while (!queue.empty() && admit(queue.front())) queue.pop_front();

  const auto length_in = [](const Slot& slot) {
    return slot.sequence ? slot.sequence->length() : SIZE_MAX;
  };
  std::size_t needed = 0;
  for (const Sequence* sequence : running()) needed += sequence->length();
  while (needed > total_tokens_) {
    std::optional<Sequence>& shortest = std::ranges::min_element(slots_, {}, length_in)->sequence;
    if (!shortest) break;
    needed -= shortest->length();
    queue.push_front(std::move(*shortest));
    shortest.reset();
  }

  std::size_t spare = total_tokens_ - needed;
  for (const Slot& slot : slots_) {
    if (slot.sequence) continue;
    decoder_.truncate(slot.index, spare);
    spare -= cached(slot);
  }
}

// Moves from `sequence` if there is room for it.
bool Slots::admit(Sequence& sequence) {
  std::size_t claimed = claim_of(sequence);
  for (const Sequence* other : running()) claimed += claim_of(*other);
  if (claimed > total_tokens_) return false;

  std::vector<Token> tokens = sequence.request().prompt;
  tokens.insert(tokens.end(), sequence.answer().begin(), sequence.answer().end());
  // It takes the free slot with least to lose. What the others have cached, it can share.
  const auto reusable = std::span(tokens).first(sequence.first_needed());
  Slot* best = nullptr;
  std::size_t reused = 0;
  for (Slot& slot : slots_) {
    if (slot.sequence) continue;
    const std::size_t common = common_start(reusable, std::span(slot.tokens).first(cached(slot)));
    if (best == nullptr ||
        std::pair(cached(slot) - common, reused) < std::pair(cached(*best) - reused, common)) {
      best = &slot;
      reused = common;
    }
  }
  if (best == nullptr) return false;

  decoder_.truncate(best->index, reused);
  best->tokens = std::move(tokens);
  best->admitted = ++admissions_;
  best->sequence.emplace(std::move(sequence)).note_reuse(reused);
  return true;
}

void Slots::sweep() {
  for (Slot& slot : slots_) {
    if (slot.sequence && slot.sequence->is_over()) slot.sequence.reset();
  }
}

void Slots::reuse_for(Slot& slot) {
  if (!slot.sequence) return;
  const auto reusable = std::span(slot.tokens).first(slot.sequence->first_needed());
  // Its scores may have been forgotten since it got this far.
  decoder_.truncate(slot.index, reusable.size());
  for (const Slot& other : slots_) {
    if (cached(slot) == reusable.size()) return;
    const std::size_t common = common_start(reusable, std::span(other.tokens).first(cached(other)));
    if (common <= cached(slot)) continue;
    slot.sequence->note_reuse(common - cached(slot));
    decoder_.share(other.index, slot.index, common);
  }
}

Slots::Step Slots::plan(std::span<Sequence* const> candidates) {
  struct Entry {
    Slot* slot;
    Sequence* sequence;
  };
  std::vector<Entry> order;
  for (Slot& slot : slots_) {
    if (!slot.sequence || std::ranges::find(candidates, &*slot.sequence) == candidates.end())
      continue;
    Sequence& sequence = *slot.sequence;
    if (slot.tokens.size() < sequence.length()) slot.tokens.push_back(sequence.answer().back());
    reuse_for(slot);
    order.push_back({&slot, &sequence});
  }
  std::ranges::stable_sort(order, {}, [this](const Entry& entry) {
    return pending(*entry.slot) == 1 ? 0 : entry.slot->admitted;
  });

  Step step;
  std::vector<const Slot*> prefilling;
  for (const auto& [slot, sequence] : order) {
    const std::size_t start = cached(*slot);
    const std::size_t needed = sequence->first_needed();
    const auto will_cache = [&](const Slot* other) {
      // A sibling that scores the prompt makes all of it reusable.
      const bool sibling = other->sequence && &other->sequence->request() == &sequence->request();
      const auto wanted = std::span(slot->tokens).first(sibling ? sequence->length() - 1 : needed);
      return common_start(wanted, other->tokens) >= start + kWorthWaiting;
    };
    if (std::ranges::any_of(prefilling, will_cache)) continue;

    const std::size_t count =
        std::min({pending(*slot), decoder_.room(), needed - start + decoder_.room_for_rows()});
    if (pending(*slot) > 1) prefilling.push_back(slot);
    if (count > 0 && start + count <= needed) step.rowless.push_back(sequence);
    for (std::size_t at = needed; at < start + count; ++at) step.rows.push_back({sequence, at});
    decoder_.add(slot->index, std::span(slot->tokens).subspan(start, count),
                 std::max(start + count, needed) - needed);
  }
  step.has_prefill = !prefilling.empty();
  return step;
}

}  // namespace rollcast::serve
