// OpenAI's POST /v1/completions.
#include <algorithm>
#include <ctime>

#include "base/limits.h"
#include "base/random.h"
#include "serve/routes/answer.h"
#include "serve/routes/generation_fields.h"
#include "serve/routes/routes.h"

namespace rollcast::serve {
namespace {

constexpr Dialect kOpenAi{.length_key = "max_tokens", .default_length = 16, .seed_key = "seed"};

// Each event of a stream holds only what is new.
class CompletionTranscript final : public Transcript {
 public:
  CompletionTranscript(const Service& service, const Fields& fields, std::size_t prompt_tokens)
      : tokenizer_(service.model->tokenizer()),
        prompt_tokens_(prompt_tokens),
        streaming_(fields.get("stream", false)),
        with_logprobs_(fields.find("logprobs") != nullptr),
        with_usage_(fields.object("stream_options").get("include_usage", false)),
        envelope_{{"id", fmt::format("cmpl-{:016x}", fresh_random())},
                  {"object", "text_completion"},
                  {"created", std::time(nullptr)},
                  {"model", service.options.served_model_name}} {}

  void add(const Step& step) override {
    if (with_logprobs_) add_logprobs(step);
    text_ += step.text;
    ++completion_tokens_;
    envelope_["metadata"]["weight_version"] = step.weight_version;
    if (step.finish)
      finish_reason_ = std::holds_alternative<ReachedLength>(*step.finish) ? "length" : "stop";
  }

  Json render() override {
    Json reply = envelope_;
    reply["choices"].push_back({{"index", 0},
                                {"text", std::exchange(text_, {})},
                                {"logprobs", std::exchange(logprobs_, {})},
                                {"finish_reason", finish_reason_}});
    if (!streaming_) reply["usage"] = usage();
    return reply;
  }

  void close(const Client& client) override {
    if (!with_usage_) return;
    Json last = envelope_;
    last["choices"] = Json::array();
    last["usage"] = usage();
    client.send(last);
  }

 private:
  // Tokens are keys here, so those with no text of their own must not all look alike.
  std::string name_of(Token token) const {
    const std::string& piece = tokenizer_.piece(token);
    if (piece.empty()) return fmt::format("token_id:{}", token);
    if (is_utf8(piece)) return piece;
    std::string name = "bytes:";
    for (const char byte : piece)
      name += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    return name;
  }

  void add_logprobs(const Step& step) {
    const std::string& piece = tokenizer_.piece(step.token.id);
    logprobs_["tokens"].push_back(name_of(step.token.id));
    logprobs_["token_logprobs"].push_back(step.token.logprob);
    logprobs_["text_offset"].push_back(characters_);
    Json& top = logprobs_["top_logprobs"].emplace_back(Json::object());
    for (const ScoredToken& token : step.likeliest) top.emplace(name_of(token.id), token.logprob);
    top.emplace(name_of(step.token.id), step.token.logprob);
    characters_ += std::ranges::count_if(piece, [](char c) { return (c & 0xc0) != 0x80; });
  }

  Json usage() const {
    return {{"prompt_tokens", prompt_tokens_},
            {"completion_tokens", completion_tokens_},
            {"total_tokens", prompt_tokens_ + completion_tokens_}};
  }

  const Tokenizer& tokenizer_;
  std::size_t prompt_tokens_;
  bool streaming_;
  bool with_logprobs_;
  bool with_usage_;
  Json envelope_;
  std::string text_;
  Json logprobs_;
  Json finish_reason_;
  std::size_t completion_tokens_ = 0;
  std::ptrdiff_t characters_ = 0;
};

}  // namespace

Response completions(Service& service, std::string_view body, const Client& client) {
  const Json json = parse_json(body);
  const Fields fields(json, "the request");
  check_fields(
      fields,
      sampling_keys(kOpenAi, {"prompt", "model", "user", "stream", "stream_options", "logprobs"}),
      {{"n", 1},
       {"best_of", 1},
       {"echo", false},
       {"frequency_penalty", 0},
       {"presence_penalty", 0},
       {"repetition_penalty", 1},
       {"logit_bias", Json::object()},
       {"suffix", ""}});
  const Json& prompt = fields.at("prompt");
  const bool batch_of_one = prompt.is_array() && prompt.size() == 1 && !prompt[0].is_number();
  GenerationRequest request = read_sampling(
      service, fields, kOpenAi, read_prompt(service, batch_of_one ? prompt[0] : prompt, "prompt"));
  request.top_logprobs =
      static_cast<std::size_t>(fields.bounded("logprobs", 0, limits::kTopLogprobs, 0));
  auto transcript = std::make_shared<CompletionTranscript>(service, fields, request.prompt.size());
  return answer(service.engine, std::move(request), std::move(transcript),
                fields.get("stream", false), client);
}

}  // namespace rollcast::serve
