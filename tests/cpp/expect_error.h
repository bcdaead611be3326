#pragma once

#include <gmock/gmock.h>

#include <string>

#include "rollcast/error.h"

namespace rollcast {

// Matches a callable that throws an Error of `code` whose message has `text` in it.
inline auto Fails(Code code, const std::string& text) {
  using testing::Property;
  return testing::Throws<Error>(testing::AllOf(Property(&Error::code, code),
                                               Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace rollcast
