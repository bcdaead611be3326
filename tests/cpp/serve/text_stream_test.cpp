#include "serve/engine/text_stream.h"

#include <gmock/gmock.h>

namespace rollcast::serve {
namespace {

TEST(TextStream, HoldsBackHalfACharacter) {
  TextStream stream({}, false);
  stream.append("a\xf0\x9f");
  EXPECT_EQ(stream.take(false), "a");
  stream.append("\x98");
  EXPECT_EQ(stream.take(false), "");
  stream.append("\x80é\xe4");
  EXPECT_EQ(stream.take(false), "😀é");
  EXPECT_EQ(stream.take(true), "\xe4");
}

TEST(TextStream, HoldsBackWhatMayBecomeAStopAndCutsAtTheEarliest) {
  const std::vector<std::string> stops = {"ND", "END", "中文"};
  TextStream stream(stops, false);
  EXPECT_EQ(stream.append("THE EN"), std::nullopt);
  EXPECT_EQ(stream.take(false), "THE ");
  stream.append("TRY 中");
  EXPECT_EQ(stream.take(false), "ENTRY ");
  stream.append("E");
  EXPECT_EQ(stream.take(false), "中");
  EXPECT_EQ(stream.append("ND and more"), "END");
  EXPECT_EQ(stream.take(true), "");
}

TEST(TextStream, PassesAStopThatComesTooEarlyAndCanKeepALaterOne) {
  const std::vector<std::string> stops = {"END"};
  TextStream stream(stops, true);
  EXPECT_EQ(stream.append("a END", false), std::nullopt);
  EXPECT_EQ(stream.take(false), "a ");
  EXPECT_EQ(stream.append(" E"), std::nullopt);
  EXPECT_EQ(stream.append("ND!"), "END");
  EXPECT_EQ(stream.take(true), "END END");
}

}  // namespace
}  // namespace rollcast::serve
