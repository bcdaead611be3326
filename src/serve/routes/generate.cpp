// SGLang's POST /generate.
#include "base/limits.h"
#include "base/random.h"
#include "serve/routes/answer.h"
#include "serve/routes/generation_fields.h"
#include "serve/routes/routes.h"

namespace rollcast::serve {
namespace {

constexpr Dialect kSglang{
    .length_key = "max_new_tokens", .default_length = 128, .seed_key = "sampling_seed"};

constexpr std::array<std::string_view, 10> kKeys = {"text",
                                                    "input_ids",
                                                    "sampling_params",
                                                    "stream",
                                                    "rid",
                                                    "return_logprob",
                                                    "top_logprobs_num",
                                                    "return_text_in_logprobs",
                                                    "return_prompt_token_ids",
                                                    "log_metrics"};

// As in SGLang, each event of a stream holds the whole answer so far.
class GenerateTranscript final : public Transcript {
 public:
  GenerateTranscript(const Tokenizer& tokenizer, const Fields& fields,
                     const GenerationRequest& request)
      : tokenizer_(tokenizer),
        with_logprobs_(fields.get("return_logprob", false)),
        with_likeliest_(request.top_logprobs > 0),
        with_text_(fields.get("return_text_in_logprobs", false)),
        reply_{{"text", ""}, {"output_ids", Json::array()}} {
    if (fields.get("return_prompt_token_ids", false)) reply_["prompt_token_ids"] = request.prompt;
    reply_["meta_info"] = {{"id", fields.get("rid", fmt::format("{:016x}", fresh_random()))},
                           {"prompt_tokens", request.prompt.size()}};
  }

  void add(const Step& step) override {
    reply_["text"].get_ref<std::string&>() += step.text;
    reply_["output_ids"].push_back(step.token.id);
    const std::size_t count = reply_["output_ids"].size();
    sampling_time_ += step.sampling_time;
    Json& meta = reply_["meta_info"];
    meta["completion_tokens"] = count;
    meta["cached_tokens"] = step.cached_tokens;
    meta["weight_version"] = step.weight_version;
    meta["sampling_us_per_token"] = sampling_time_.count() / static_cast<double>(count);
    meta["finish_reason"] = step.finish ? reason(*step.finish, count) : Json();
    if (with_logprobs_) meta["output_token_logprobs"].push_back(entry(step.token));
    if (with_likeliest_) {
      Json& list = meta["output_top_logprobs"].emplace_back(Json::array());
      for (const ScoredToken& token : step.likeliest) list.push_back(entry(token));
    }
  }

  Json render() override { return reply_; }

 private:
  static Json reason(const Finish& finish, std::size_t length) {
    if (const auto* token = std::get_if<Token>(&finish))
      return {{"type", "stop"}, {"matched", *token}};
    if (const auto* text = std::get_if<std::string>(&finish))
      return {{"type", "stop"}, {"matched", *text}};
    return {{"type", "length"}, {"length", length}};
  }

  Json entry(const ScoredToken& token) const {
    return Json::array(
        {token.logprob, token.id, with_text_ ? Json(tokenizer_.piece(token.id)) : Json()});
  }

  const Tokenizer& tokenizer_;
  bool with_logprobs_;
  bool with_likeliest_;
  bool with_text_;
  Json reply_;
  std::chrono::duration<double, std::micro> sampling_time_{};
};

}  // namespace

Response generate(Service& service, std::string_view body, const Client& client) {
  const Json json = parse_json(body);
  const Fields fields(json, "the request");
  check_fields(fields, kKeys,
               {{"logprob_start_len", -1},
                {"return_sampling_mask", false},
                {"return_hidden_states", false}});
  const Fields sampling = fields.object("sampling_params");
  check_fields(sampling, sampling_keys(kSglang, {}),
               {{"n", 1},
                {"frequency_penalty", 0},
                {"presence_penalty", 0},
                {"repetition_penalty", 1},
                {"min_new_tokens", 0},
                {"no_stop_trim", false}});
  if ((fields.find("text") == nullptr) == (fields.find("input_ids") == nullptr)) {
    fail(Code::invalid_argument, "give either 'text' or 'input_ids'");
  }
  const std::string_view source = fields.find("text") != nullptr ? "text" : "input_ids";
  if (fields.at(source).is_string() != (source == "text")) {
    fail(Code::invalid_argument,
         "give one prompt, as a string in 'text' or a list of ids in 'input_ids', not {}",
         describe(fields.at(source)));
  }
  GenerationRequest request =
      read_sampling(service, sampling, kSglang, read_prompt(service, fields.at(source), source));
  const auto likeliest = fields.bounded("top_logprobs_num", 0, limits::kTopLogprobs, 0);
  if (fields.get("return_logprob", false))
    request.top_logprobs = static_cast<std::size_t>(likeliest);
  auto transcript =
      std::make_shared<GenerateTranscript>(service.model->tokenizer(), fields, request);
  return answer(service.engine, std::move(request), std::move(transcript),
                fields.get("stream", false), client);
}

}  // namespace rollcast::serve
