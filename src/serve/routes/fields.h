// No field that would change the outcome of a request is ever ignored.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace rollcast::serve {

using Keys = std::vector<std::string_view>;

// A field that is not supported, with a value at which it asks for nothing.
using Unsupported = std::pair<std::string_view, Json>;

// Refuses every field that is not null, not `known`, and not at one of its `unsupported` values.
void check_fields(const Fields& fields, const Keys& known,
                  std::initializer_list<Unsupported> unsupported = {});

Keys joined(Keys keys, const Keys& more);

}  // namespace rollcast::serve
