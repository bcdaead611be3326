#include "base/json.h"

#include <cmath>

#include "base/fail.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"

namespace rollcast {
namespace {

// The parser is iterative, but copying and printing a value recurse.
void check_depth(std::string_view text) {
  std::int64_t depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > limits::kJsonDepth) {
      fail(Code::limit_exceeded, "JSON is nested more than {} deep", limits::kJsonDepth);
    }
  }
}

[[noreturn]] void wrong_type(const Json& value, std::string_view name, std::string_view expected) {
  fail(Code::invalid_argument, "{} must be {}, got {}", quote(name), expected, describe(value));
}

}  // namespace

Json parse_json(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(Code::corrupt, "malformed JSON: the text is UTF-16; save it as UTF-8");
  }
  check_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);  // The library's "[json.exception...] ".
    fail(Code::corrupt, "malformed JSON: {}", printable(reason, 300));
  }
}

Json read_json_file(const std::filesystem::path& path) {
  const File file(path);
  return within(quote(path.native()), [&] {
    if (file.size() > limits::kJsonFileBytes) {
      fail(Code::limit_exceeded, "it has {} bytes; the limit for JSON is {}", file.size(),
           limits::kJsonFileBytes);
    }
    const std::string text = file.read_text(0, file.size());
    refuse_lfs_pointer(text);
    return parse_json(text);
  });
}

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string describe(const Json& value) { return printable(to_text(value), 80); }

template <>
bool as<bool>(const Json& value, std::string_view name) {
  if (!value.is_boolean()) wrong_type(value, name, "true or false");
  return value.get<bool>();
}

template <>
std::int64_t as<std::int64_t>(const Json& value, std::string_view name) {
  if (value.is_number_float()) {  // Some writers spell every number as a float.
    const auto number = value.get<double>();
    if (std::abs(number) <= 0x1p53 && number == std::trunc(number)) {
      return static_cast<std::int64_t>(number);
    }
  }
  if (!value.is_number_integer()) wrong_type(value, name, "an integer");
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX) {
    wrong_type(value, name, "an integer below 2^63");
  }
  return value.get<std::int64_t>();
}

template <>
double as<double>(const Json& value, std::string_view name) {
  if (!value.is_number()) wrong_type(value, name, "a number");
  return value.get<double>();
}

template <>
std::string as<std::string>(const Json& value, std::string_view name) {
  if (!value.is_string()) wrong_type(value, name, "a string");
  return value.get<std::string>();
}

Fields::Fields(const Json& object, std::string_view name) : object_(&object) {
  if (!object.is_object()) {
    fail(Code::invalid_argument, "{} must be a JSON object, got {}", name, describe(object));
  }
}

const Json* Fields::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::at(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) fail(Code::invalid_argument, "{} is missing", quote(key));
  return *value;
}

std::int64_t Fields::bounded(std::string_view key, std::int64_t least, std::int64_t most,
                             std::optional<std::int64_t> fallback) const {
  const auto value = fallback ? get<std::int64_t>(key, *fallback) : get<std::int64_t>(key);
  if (value < least || value > most) {
    fail(Code::invalid_argument, "{} must be from {} to {}, got {}", quote(key), least, most,
         value);
  }
  return value;
}

Fields Fields::object(std::string_view key) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(key);
  return {value != nullptr ? *value : kEmpty, quote(key)};
}

}  // namespace rollcast
