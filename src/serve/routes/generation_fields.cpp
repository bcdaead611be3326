#include "serve/routes/generation_fields.h"

#include <algorithm>

#include "base/limits.h"
#include "base/random.h"

namespace rollcast::serve {
namespace {

std::vector<Token> checked_ids(const Service& service, const Json& ids, std::string_view name) {
  const std::int64_t vocab = service.model->config().vocab;
  std::vector<Token> tokens;
  for (const Json& element : ids) {
    const auto id = as<std::int64_t>(element, name);
    if (id < 0 || id >= vocab) {
      fail(Code::invalid_argument, "'{}' has the id {}; the vocabulary runs from 0 to {}", name, id,
           vocab - 1);
    }
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

float number(const Fields& fields, std::string_view key, double fallback, float most) {
  const double value = fields.get(key, fallback);
  if (value < 0 || value > most)
    fail(Code::invalid_argument, "'{}' must be from 0 to {}, got {}", key, most, value);
  return static_cast<float>(value);
}

std::uint64_t read_seed(const Fields& fields, std::string_view key) {
  const Json* seed = fields.find(key);
  if (seed == nullptr) return fresh_random();
  if (seed->is_number_unsigned()) return seed->get<std::uint64_t>();
  return static_cast<std::uint64_t>(as<std::int64_t>(*seed, key));
}

std::size_t read_length(const Fields& fields, const Dialect& dialect, std::size_t prompt,
                        std::size_t context) {
  const auto room = static_cast<std::int64_t>(context - prompt);
  const auto length =
      fields.bounded(dialect.length_key, 1, INT32_MAX, std::min(dialect.default_length, room));
  if (length > room) {
    fail(Code::limit_exceeded,
         "a prompt of {} tokens and '{}' of {} are over the context length of {}", prompt,
         dialect.length_key, length, context);
  }
  return static_cast<std::size_t>(length);
}

std::vector<std::string> read_stop_strings(const Fields& fields) {
  auto stops = fields.list<std::string>("stop");
  std::erase(stops, "");
  const auto too_long = [](const std::string& stop) {
    return stop.size() > limits::kStopStringBytes;
  };
  if (stops.size() > limits::kStopStrings || std::ranges::any_of(stops, too_long)) {
    fail(Code::limit_exceeded, "'stop' takes up to {} strings of up to {} bytes",
         limits::kStopStrings, limits::kStopStringBytes);
  }
  return stops;
}

std::vector<Token> read_stop_tokens(const Service& service, const Fields& fields) {
  std::vector<Token> tokens;
  if (const Json* ids = fields.find("stop_token_ids"))
    tokens = checked_ids(service, *ids, "stop_token_ids");
  if (!fields.get("ignore_eos", false)) {
    std::ranges::copy(service.model->config().end_tokens, std::back_inserter(tokens));
  }
  return tokens;
}

}  // namespace

void check_fields(const Fields& fields, std::span<const std::string_view> known,
                  std::initializer_list<Unsupported> unsupported) {
  for (const auto& [key, value] : fields.json().items()) {
    if (value.is_null() || std::ranges::find(known, key) != known.end()) continue;
    const auto* found = std::ranges::find(unsupported, key, &Unsupported::first);
    if (found == unsupported.end())
      fail(Code::unsupported, "the field {} is not supported", quote(key));
    if (value != found->second) {
      fail(Code::unsupported, "'{}' is supported only as {}, got {}", key, describe(found->second),
           describe(value));
    }
  }
}

std::vector<Token> read_prompt(const Service& service, const Json& prompt, std::string_view name) {
  const Tokenizer& tokenizer = service.model->tokenizer();
  const std::size_t context = service.engine.capacity().sequence_tokens;
  std::vector<Token> tokens;
  if (prompt.is_string()) {
    const auto& text = prompt.get_ref<const std::string&>();
    if (text.size() >
        context * tokenizer.longest_piece()) {  // Refused without the cost of tokenizing.
      fail(Code::limit_exceeded, "'{}' has {} bytes, which cannot fit the context length of {}",
           name, text.size(), context);
    }
    tokens = tokenizer.encode(text);
  } else if (prompt.is_array() && (prompt.empty() || prompt[0].is_number())) {
    tokens = checked_ids(service, prompt, name);
  } else {
    fail(Code::invalid_argument, "'{}' must be one prompt, as a string or a list of ids, got {}",
         name, describe(prompt));
  }
  if (tokens.empty()) fail(Code::invalid_argument, "'{}' is empty", name);
  if (tokens.size() >= context) {
    fail(Code::limit_exceeded,
         "'{}' has {} tokens, which leaves no room in the context length of {}", name,
         tokens.size(), context);
  }
  return tokens;
}

std::vector<std::string_view> sampling_keys(const Dialect& dialect,
                                            std::initializer_list<std::string_view> more) {
  std::vector<std::string_view> keys = {
      dialect.length_key, dialect.seed_key, "temperature",        "top_k", "top_p", "min_p", "stop",
      "stop_token_ids",   "ignore_eos",     "skip_special_tokens"};
  std::ranges::copy(more, std::back_inserter(keys));
  return keys;
}

GenerationRequest read_sampling(const Service& service, const Fields& fields,
                                const Dialect& dialect, std::vector<Token> prompt) {
  const std::size_t length =
      read_length(fields, dialect, prompt.size(), service.engine.capacity().sequence_tokens);
  return {.prompt = std::move(prompt),
          .max_new_tokens = length,
          .temperature = number(fields, "temperature", 1, limits::kTemperature),
          .top_k = fields.get<std::int64_t>("top_k", -1),
          .top_p = number(fields, "top_p", 1, 1),
          .min_p = number(fields, "min_p", 0, 1),
          .seed = read_seed(fields, dialect.seed_key),
          .top_logprobs = 0,
          .stop_tokens = read_stop_tokens(service, fields),
          .stop_strings = read_stop_strings(fields),
          .skip_special_tokens = fields.get("skip_special_tokens", true)};
}

}  // namespace rollcast::serve
