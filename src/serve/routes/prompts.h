// Prompts, as text or as ids, checked against the model.
#pragma once

#include <string_view>
#include <vector>

#include "base/json.h"
#include "serve/service.h"

namespace rollcast::serve {

Token checked_id(const Service& service, std::int64_t id, std::string_view name);

// A list of ids, or a single one.
std::vector<Token> read_ids(const Service& service, const Json& ids, std::string_view name);

// Whether `prompts` is a list of prompts, and not one prompt.
bool is_batch(const Json& prompts);

// A string, a list of ids, or a list of either.
std::vector<std::vector<Token>> read_prompts(const Service& service, const Json& prompts,
                                             std::string_view name);

// `text` came from the chat template.
std::vector<Token> chat_prompt(const Service& service, std::string_view text);

}  // namespace rollcast::serve
