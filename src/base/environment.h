// Environment variables. One that is empty counts as unset.
#pragma once

#include <strings.h>

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/fail.h"
#include "base/text.h"

namespace rollcast {

inline std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we set none late.
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

inline bool is_switched_on(const char* name, bool by_default) {
  const auto text = variable(name);
  if (!text) return by_default;
  for (const char* word : {"0", "false", "1", "true"}) {
    if (::strcasecmp(text->c_str(), word) == 0) return *word == '1' || *word == 't';
  }
  fail(Code::invalid_argument, "the variable {} must be 0 or 1, got {}", name, quote(*text));
}

template <typename Number>
std::optional<Number> numeric_variable(const char* name) {
  const auto text = variable(name);
  if (!text) return std::nullopt;
  Number number{};
  const char* end = text->data() + text->size();
  if (const auto [stop, error] = std::from_chars(text->data(), end, number);
      error != std::errc() || stop != end) {
    fail(Code::invalid_argument, "the variable {} must be a {}number, got {}", name,
         std::is_integral_v<Number> ? "whole " : "", quote(*text));
  }
  return number;
}

}  // namespace rollcast
