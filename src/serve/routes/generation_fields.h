// The fields that SGLang's and OpenAI's requests share, checked into a GenerationRequest.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "serve/service.h"

namespace rollcast::serve {

// A field that is not supported, with the value at which it asks for nothing.
using Unsupported = std::pair<std::string_view, Json>;

// Refuses every field that is not `known`, so that none that would change the output is ignored.
void check_fields(const Fields& fields, std::span<const std::string_view> known,
                  std::initializer_list<Unsupported> unsupported);

// A string or a list of ids.
std::vector<Token> read_prompt(const Service& service, const Json& prompt, std::string_view name);

// Where the two APIs differ.
struct Dialect {
  std::string_view length_key;
  std::int64_t default_length;
  std::string_view seed_key;
};

// The keys that `read_sampling` reads, followed by `more`.
std::vector<std::string_view> sampling_keys(const Dialect& dialect,
                                            std::initializer_list<std::string_view> more);

GenerationRequest read_sampling(const Service& service, const Fields& fields,
                                const Dialect& dialect, std::vector<Token> prompt);

}  // namespace rollcast::serve
