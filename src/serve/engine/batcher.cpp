#include "serve/engine/batcher.h"

#include <algorithm>
#include <utility>

namespace rollcast::serve {
namespace {

std::size_t longest_answer(const GenerationRequest& request) {
  return request.prompt.size() + request.max_new_tokens;
}

std::vector<ScoredToken> likeliest_in(const SampleResult& sampled, std::size_t row,
                                      std::size_t count) {
  std::vector<ScoredToken> tokens;
  const std::size_t first = row * (sampled.top_ids.size() / sampled.tokens.size());
  for (std::size_t i = first; i < first + count && sampled.top_ids[i] >= 0; ++i) {
    tokens.push_back({sampled.top_ids[i], sampled.top_logprobs[i]});
  }
  return tokens;
}

}  // namespace

// The part of the cache that is this slot's.
std::size_t Batcher::Slot::claim() const {
  return running ? longest_answer(running->request()) : cached;
}

Batcher::Batcher(const Model& model, const Capacity& capacity, SamplingBackend backend)
    : tokenizer_(model.tokenizer()),
      capacity_(capacity),
      backend_(backend),
      decoder_(model, capacity),
      slots_(capacity.sequences) {
  for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].sequence = i;
}

bool Batcher::is_idle() const {
  return std::ranges::none_of(slots_, [](const Slot& slot) { return slot.running != nullptr; });
}

bool Batcher::admit(const std::shared_ptr<Generation>& generation) {
  const GenerationRequest& request = generation->request();
  // The prompt's last token always runs, for its logits.
  const auto reusable = std::span(request.prompt).first(request.prompt.size() - 1);
  std::size_t claimed = longest_answer(request);
  Slot* best = nullptr;
  std::size_t reused = 0;
  for (Slot& slot : slots_) {
    if (slot.running) {
      claimed += slot.claim();
      continue;
    }
    const auto common = static_cast<std::size_t>(
        std::ranges::mismatch(reusable, std::span(slot.tokens).first(slot.cached)).in1 -
        reusable.begin());
    if (best == nullptr || common > reused) {
      best = &slot;
      reused = common;
    }
  }
  if (best == nullptr || claimed > capacity_.total_tokens) return false;

  truncate(*best, reused);
  best->tokens = request.prompt;
  best->running =
      std::make_unique<Running>(Running{generation, TextStream(request.stop_strings), reused});
  for (Slot& slot : slots_) {
    if (slot.running) continue;
    if (claimed + slot.claim() > capacity_.total_tokens) truncate(slot, 0);
    claimed += slot.claim();
  }
  return true;
}

void Batcher::step(const std::string& weight_version) {
  for (Slot& slot : slots_) {
    if (slot.running && slot.running->generation->is_cancelled()) slot.running.reset();
  }
  if (is_idle()) return;
  const std::vector<Slot*> rows = fill_step();
  const Matrix logits = decoder_.run();
  if (rows.empty()) return;

  const auto start = std::chrono::steady_clock::now();
  sample_rows(logits, rows);
  const auto time_per_row = (std::chrono::steady_clock::now() - start) / rows.size();

  for (std::size_t row = 0; row < rows.size(); ++row) {
    Slot& slot = *rows[row];
    const bool valid = sampled_.valid[row] != 0;
    if (std::exchange(slot.running->suspect, !valid) && !valid) {
      slot.running->generation->fail(
          {Code::internal,
           "the model's logits are not numbers; check its weights for NaN and infinity"});
      slot.running.reset();
    }
    if (!valid) continue;
    emit(slot, {.token = {sampled_.tokens[row], sampled_.logprobs[row]},
                .likeliest = likeliest_in(sampled_, row, slot.running->request().top_logprobs),
                .text = {},
                .weight_version = weight_version,
                .cached_tokens = slot.running->reused,
                .sampling_time = time_per_row,
                .finish = {}});
  }
  // One sequence's NaN reaches the others through attention's masked cells. So the cache starts
  // over, and each suspect runs alone to show whether the NaN was its own.
  if (std::ranges::find(sampled_.valid, 0) != sampled_.valid.end()) clear_cache();
}

// Returns the slots that get a row of logits. Those with least to do go first, so that a long
// prompt takes several steps and stalls nobody.
std::vector<Batcher::Slot*> Batcher::fill_step() {
  std::vector<Slot*> order;
  for (Slot& slot : slots_) {
    if (slot.running && slot.running->suspect) {
      order = {&slot};
      break;
    }
    if (slot.running) order.push_back(&slot);
  }
  std::ranges::stable_sort(order, {},
                           [](const Slot* slot) { return slot->tokens.size() - slot->cached; });
  std::vector<Slot*> rows;
  for (Slot* slot : order) {
    const auto pending = std::span(slot->tokens).subspan(slot->cached);
    const std::size_t count = std::min(pending.size(), decoder_.room());
    if (count == 0) break;
    decoder_.add(slot->sequence, slot->cached, pending.first(count), count == pending.size());
    slot->cached += count;
    if (count == pending.size()) rows.push_back(slot);
  }
  return rows;
}

void Batcher::sample_rows(const Matrix& logits, const std::vector<Slot*>& rows) {
  const auto each = [&]<typename T>(T GenerationRequest::* setting) {
    std::vector<T> values(rows.size());
    std::ranges::transform(rows, values.begin(),
                           [&](const Slot* slot) { return slot->running->request().*setting; });
    return values;
  };
  std::vector<std::int64_t> positions(rows.size());
  std::ranges::transform(rows, positions.begin(), [](const Slot* slot) {
    return static_cast<std::int64_t>(slot->generated());
  });
  const auto temperature = each(&GenerationRequest::temperature);
  const auto top_k = each(&GenerationRequest::top_k);
  const auto top_p = each(&GenerationRequest::top_p);
  const auto min_p = each(&GenerationRequest::min_p);
  const auto seed = each(&GenerationRequest::seed);
  const std::size_t top_logprobs = std::ranges::max(each(&GenerationRequest::top_logprobs));
  sample(logits,
         {.temperature = temperature,
          .top_k = top_k,
          .top_p = top_p,
          .min_p = min_p,
          .seed = seed,
          .position = positions,
          .top_logprobs = static_cast<std::int64_t>(top_logprobs),
          .backend = backend_},
         sampled_);
}

void Batcher::emit(Slot& slot, Step step) {
  const GenerationRequest& request = slot.running->request();
  const Token token = step.token.id;
  slot.tokens.push_back(token);
  if (std::ranges::find(request.stop_tokens, token) != request.stop_tokens.end()) {
    step.finish = token;
  } else if (!request.skip_special_tokens || !tokenizer_.is_special(token)) {
    if (auto stop = slot.running->text.append(tokenizer_.piece(token)))
      step.finish = std::move(*stop);
  }
  if (!step.finish && slot.generated() == request.max_new_tokens) step.finish = ReachedLength{};
  const bool finished = step.finish.has_value();
  step.text = slot.running->text.take(finished);
  slot.running->generation->push(std::move(step));
  if (finished) slot.running.reset();
}

void Batcher::truncate(Slot& slot, std::size_t cached) {
  decoder_.forget(slot.sequence, cached);
  slot.cached = cached;
}

void Batcher::clear_cache() {
  decoder_.clear();
  for (Slot& slot : slots_) slot.cached = 0;
}

void Batcher::fail_all(const Error& error) {
  for (Slot& slot : slots_) {
    if (slot.running) slot.running->generation->fail(error);
    slot.running.reset();
  }
  clear_cache();
}

}  // namespace rollcast::serve
