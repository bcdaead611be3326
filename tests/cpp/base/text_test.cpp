#include "base/text.h"

#include <random>

#include "base/json.h"
#include "expect_error.h"

namespace rollcast {
namespace {

TEST(Text, ControlCharactersAndStrayBytesAreEscaped) {
  EXPECT_EQ(quote("é中😀 {}"), "'é中😀 {}'");
  EXPECT_EQ(quote("a\nb\x1b[2J\xff\xc2\x9b"), R"('a\nb\x1b[2J\xff\xc2\x9b')");
  EXPECT_EQ(printable("中中中", 4), "中中...");
}

TEST(Json, SaysWhatIsWrongWithTheText) {
  EXPECT_EQ(parse_json("\xef\xbb\xbf{\"a\": \"[[\\\"\"}\r\n")["a"], "[[\"");
  EXPECT_THAT([] { parse_json("{\n\"a\": 1,}"); }, Fails(Code::corrupt, "line 2, column 8"));
  EXPECT_THAT([] { parse_json("\xff\xfe{"); }, Fails(Code::corrupt, "UTF-16"));
  EXPECT_THAT([] { parse_json("[1e999]"); }, Fails(Code::corrupt, "overflow"));
  EXPECT_THAT([] { parse_json(std::string(100'000, '[')); }, Fails(Code::limit_exceeded, "nested"));
}

TEST(Warnings, OneThatIsGivenOnceIsNotRepeated) {
  const std::string words = "once " + std::to_string(std::random_device()());
  testing::internal::CaptureStderr();
  for (int i = 0; i < 2; ++i) warn_once(words);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "rollcast: warning: " + words + "\n");
}

}  // namespace
}  // namespace rollcast
