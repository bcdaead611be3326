// A model's chat template. Jinja2 renders it, in a Python process that starts at the first use, so
// a prompt is transformers' to the byte and a runaway template cannot take the server with it.
// Thread-safe.
#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/program.h"

namespace rollcast::serve {

class ChatTemplate {
 public:
  // A template that is absent or unreadable fails only `render`: other routes do not need one.
  ChatTemplate(const std::filesystem::path& folder, std::vector<std::string> jinja);

  // `request` is a chat completion's JSON, checked. It stays text so that its keys keep their
  // order, which a template can show.
  std::string render(std::string_view request);

 private:
  std::vector<std::string> jinja_;
  std::string description_;  // A JSON object, without its closing brace.
  std::string refusal_;
  std::timed_mutex mutex_;
  std::optional<Coprocess> renderer_;
};

}  // namespace rollcast::serve
