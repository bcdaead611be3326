#include "serve/routes/fields.h"

#include <algorithm>

namespace rollcast::serve {

void check_fields(const Fields& fields, const Keys& known,
                  std::initializer_list<Unsupported> unsupported) {
  for (const auto& [key, value] : fields.json().items()) {
    if (value.is_null() || std::ranges::find(known, key) != known.end()) continue;
    const auto* found = std::ranges::find(unsupported, key, &Unsupported::first);
    if (found == unsupported.end())
      fail(Code::unsupported, "the field {} is not supported", quote(key));
    const auto is_neutral = [&](const Unsupported& field) {
      return field.first == key && field.second == value;
    };
    if (std::ranges::none_of(unsupported, is_neutral)) {
      fail(Code::unsupported, "'{}' is supported only as {}, got {}", key, describe(found->second),
           describe(value));
    }
  }
}

Keys joined(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

}  // namespace rollcast::serve
