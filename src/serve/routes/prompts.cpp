#include "serve/routes/prompts.h"

#include "base/limits.h"

namespace rollcast::serve {
namespace {

// Refuses a text that is far too long without the cost of tokenizing it.
std::string_view checked_text(const Service& service, std::string_view text,
                              std::string_view name) {
  const std::size_t context = service.context_length();
  if (text.size() > context * service.model->tokenizer().longest_piece()) {
    fail(Code::limit_exceeded, "'{}' has {} bytes, which cannot fit the context length of {}", name,
         text.size(), context);
  }
  return text;
}

std::vector<Token> checked_prompt(const Service& service, std::vector<Token> tokens,
                                  std::string_view name) {
  const std::size_t context = service.context_length();
  if (tokens.empty()) fail(Code::invalid_argument, "'{}' is empty", name);
  if (tokens.size() > context) {
    fail(Code::limit_exceeded, "'{}' has {} tokens, which is over the context length of {}", name,
         tokens.size(), context);
  }
  return tokens;
}

std::vector<Token> read_prompt(const Service& service, const Json& prompt, std::string_view name) {
  if (prompt.is_array()) return checked_prompt(service, read_ids(service, prompt, name), name);
  if (!prompt.is_string()) {
    fail(Code::invalid_argument, "'{}' must be a string or a list of ids, got {}", name,
         describe(prompt));
  }
  const auto text = checked_text(service, prompt.get_ref<const std::string&>(), name);
  return checked_prompt(service, service.model->tokenizer().encode(text), name);
}

}  // namespace

Token checked_id(const Service& service, std::int64_t id, std::string_view name) {
  const std::int64_t vocab = service.model->config().vocab;
  if (id < 0 || id >= vocab) {
    fail(Code::invalid_argument, "'{}' has the id {}; the vocabulary runs from 0 to {}", name, id,
         vocab - 1);
  }
  return static_cast<Token>(id);
}

std::vector<Token> read_ids(const Service& service, const Json& ids, std::string_view name) {
  if (ids.is_object())
    fail(Code::invalid_argument, "'{}' must be a list of ids, got {}", name, describe(ids));
  std::vector<Token> tokens;
  for (const Json& id : ids)
    tokens.push_back(checked_id(service, as<std::int64_t>(id, name), name));
  return tokens;
}

bool is_batch(const Json& prompts) {
  return prompts.is_array() && !prompts.empty() && !prompts[0].is_number();
}

std::vector<std::vector<Token>> read_prompts(const Service& service, const Json& prompts,
                                             std::string_view name) {
  if (!is_batch(prompts)) return {read_prompt(service, prompts, name)};
  if (std::ssize(prompts) > limits::kSamplesPerRequest) {
    fail(Code::limit_exceeded, "'{}' has {} prompts; the limit is {}", name, prompts.size(),
         limits::kSamplesPerRequest);
  }
  std::vector<std::vector<Token>> all;
  for (const Json& prompt : prompts)
    all.push_back(read_prompt(service, prompt, fmt::format("{}[{}]", name, all.size())));
  return all;
}

std::vector<Token> chat_prompt(const Service& service, std::string_view text) {
  const Tokenizer& tokenizer = service.model->tokenizer();
  return checked_prompt(service, tokenizer.encode_bare(checked_text(service, text, "messages")),
                        "messages");
}

}  // namespace rollcast::serve
