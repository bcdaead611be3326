// Reading JSON that people and other programs wrote, with errors that name the field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "base/text.h"

namespace rollcast {

using Json = nlohmann::json;

Json parse_json(std::string_view text);
Json read_json_file(const std::filesystem::path& path);  // Errors name the file.

// Never throws: bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& value);

// A short form of `value` for a message.
std::string describe(const Json& value);

// `value` as a bool, std::int64_t, double or std::string, or an error that names it `name`.
template <typename T>
T as(const Json& value, std::string_view name);

// The fields of an object, which must outlive this. A null field counts as absent.
class Fields {
 public:
  Fields(const Json& object, std::string_view name);

  const Json& json() const { return *object_; }
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;

  template <typename T>
  T get(std::string_view key) const {
    return as<T>(at(key), key);
  }

  template <typename T>
  std::optional<T> optional(std::string_view key) const {
    const Json* value = find(key);
    return value != nullptr ? std::optional(as<T>(*value, key)) : std::nullopt;
  }

  template <typename T>
  T get(std::string_view key, T fallback) const {
    return optional<T>(key).value_or(std::move(fallback));
  }

  // A list; a single value counts as a list of one, and an absent field as an empty one.
  template <typename T>
  std::vector<T> list(std::string_view key) const {
    std::vector<T> result;
    const Json* value = find(key);
    if (value == nullptr) return result;
    if (!value->is_array()) return {as<T>(*value, key)};
    for (const Json& element : *value) result.push_back(as<T>(element, key));
    return result;
  }

  // An integer from `least` to `most`.
  std::int64_t bounded(std::string_view key, std::int64_t least, std::int64_t most,
                       std::optional<std::int64_t> fallback = std::nullopt) const;

  // A nested object; an absent one is empty.
  Fields object(std::string_view key) const;

 private:
  const Json* object_;
};

// Calls `read` with the fields of the object in a file. Errors, its own too, name the file.
template <typename Read>
auto read_json_object(const std::filesystem::path& path, Read read) {
  const Json json = read_json_file(path);
  return within(quote(path.native()), [&] { return read(Fields(json, "its content")); });
}

}  // namespace rollcast
