// One request, and the tokens on their way from the engine's thread to the client's.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "rollcast/error.h"
#include "serve/model/config.h"

namespace rollcast::serve {

struct GenerationRequest {
  std::vector<Token> prompt;
  std::size_t max_new_tokens;
  float temperature;
  std::int64_t top_k;
  float top_p;
  float min_p;
  std::uint64_t seed;
  std::size_t top_logprobs;
  std::vector<Token> stop_tokens;
  std::vector<std::string> stop_strings;
  bool skip_special_tokens;
};

struct ScoredToken {
  Token id;
  float logprob;
};

struct ReachedLength {};

// Why a generation ended: its length, or the token or string that stopped it.
using Finish = std::variant<ReachedLength, Token, std::string>;

struct Step {
  ScoredToken token;
  std::vector<ScoredToken> likeliest;
  std::string text;  // What this token made final, in whole characters.
  std::string weight_version;
  std::size_t cached_tokens;  // Of the prompt.
  std::chrono::duration<double> sampling_time;
  std::optional<Finish> finish;
};

// Thread-safe.
class Generation {
 public:
  explicit Generation(GenerationRequest request) : request_(std::move(request)) {}

  const GenerationRequest& request() const { return request_; }

  // The engine's side.
  void push(Step step);
  void fail(const Error& error);
  bool is_cancelled() const { return cancelled_; }

  // The client's side. Nothing comes if `patience` runs out; a failure is thrown after the steps
  // that came before it.
  std::optional<Step> next(std::chrono::milliseconds patience);
  void cancel() { cancelled_ = true; }

 private:
  GenerationRequest request_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Step> steps_;
  std::optional<Error> error_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace rollcast::serve
