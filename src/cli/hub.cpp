#include "cli/hub.h"

#include <algorithm>
#include <cctype>

#include "base/file.h"
#include "base/json.h"
#include "cli/child.h"
#include "cli/installation.h"

namespace rollcast::cli {
namespace {

bool is_part_of_an_id(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && is_word(static_cast<unsigned char>(part[0])) &&
         std::ranges::all_of(part,
                             [&](unsigned char c) { return is_word(c) || c == '.' || c == '-'; });
}

bool is_hub_id(std::string_view name) {
  if (name.ends_with(".safetensors") || name.ends_with(".json")) return false;
  const std::size_t slash = name.find('/');
  const std::string_view owner = name.substr(0, slash);
  if (slash != std::string_view::npos && !is_part_of_an_id(name.substr(slash + 1))) return false;
  // With a folder "out" here, "out/step-100" is a checkpoint that is not written yet.
  return is_part_of_an_id(owner) && !is_present(owner);
}

}  // namespace

std::string local_path_of(const std::string& name, Download download) {
  if (!is_hub_id(name)) return name;
  Child fetcher(python_program(), {python_script("_hub.py"), name,
                                   download == Download::whole ? "whole" : "without-weights"});
  std::string cause = fmt::format("{} did not answer", quote(python_program()));
  if (const std::optional<std::string> line = fetcher.read_line()) {
    const Json answer = parse_json(*line);
    if (answer.contains("folder")) return as<std::string>(answer.at("folder"), "folder");
    cause = as<std::string>(answer.at("error"), "error");
  }
  fail(Code::not_found, "{} is not a local path, and the Hugging Face hub did not give it: {}",
       quote(name), cause);
}

}  // namespace rollcast::cli
