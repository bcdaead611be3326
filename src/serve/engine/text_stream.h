// Turns tokens' bytes into text that is safe to send: it holds back half a character, and whatever
// could still grow into a stop string.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rollcast::serve {

class TextStream {
 public:
  explicit TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Returns the stop string that `bytes` completed. It and what follows it are dropped.
  std::optional<std::string> append(std::string_view bytes);

  // The text that can no longer change; all that is left if this is the `last` call.
  std::string take(bool last);

 private:
  std::vector<std::string> stops_;
  std::string held_;
};

}  // namespace rollcast::serve
