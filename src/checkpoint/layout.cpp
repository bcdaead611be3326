#include "checkpoint/layout.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

namespace rollcast {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".safetensors";

std::vector<ShardFile> from_index(const fs::path& path) {
  return read_json_object(path, [&](const Fields& index) {
    std::map<std::string, std::vector<std::string>> by_file;
    const Fields weight_map(index.at("weight_map"), "'weight_map'");
    for (const auto& [name, file] : weight_map.json().items()) {
      by_file[as<std::string>(file, name)].push_back(name);
    }
    std::vector<ShardFile> shards;
    for (auto& [file, names] : by_file) {
      const fs::path relative = fs::path(file).lexically_normal();
      if (file.empty() || file.find('\0') != std::string::npos || relative.is_absolute() ||
          *relative.begin() == "..") {
        fail(Code::corrupt, "it names {}, which is not a file within its folder", quote(file));
      }
      if (!is_present(path.parent_path() / relative)) {
        fail(Code::not_found, "it lists {}, which is not there; if the index is stale, delete it",
             quote(file));
      }
      shards.push_back({path.parent_path() / relative, std::move(names)});
    }
    return shards;
  });
}

// Hidden files are left out: macOS puts a "._" twin beside every file that it copies.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (std::string name = it->path().filename(); !name.starts_with('.')) names.push_back(name);
  }
  if (error) fail_errno("cannot list " + quote(folder.native()), error.value());
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> ending_in(std::vector<std::string> names, std::string_view suffix) {
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(suffix); });
  return names;
}

// With no index, only "-of-00004" in the names shows that a shard is missing.
void check_complete(const fs::path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::size_t at = name.rfind("-of-");
    if (at == std::string::npos) continue;
    std::size_t expected = names.size();
    std::from_chars(name.data() + at + 4, name.data() + name.size(), expected);
    if (expected != names.size()) {
      fail(Code::not_found, "{} has no index and {} safetensors files, but {} is one of {}",
           quote(folder.native()), names.size(), quote(name), expected);
    }
  }
}

std::vector<ShardFile> from_folder(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder);
  const auto has = [&](std::string_view name) { return std::ranges::binary_search(names, name); };
  if (has("model.safetensors.index.json"))
    return from_index(folder / "model.safetensors.index.json");
  if (has("model.safetensors")) return {{folder / "model.safetensors", std::nullopt}};

  const auto indexes = ending_in(names, ".safetensors.index.json");
  if (indexes.size() == 1) return from_index(folder / indexes[0]);
  if (!indexes.empty()) {
    fail(Code::invalid_argument, "{} has several indexes, {}; give the path of one",
         quote(folder.native()), quote_some(indexes));
  }

  const auto files = ending_in(names, kSuffix);
  if (files.empty()) {
    for (const std::string_view suffix : {".bin", ".pt", ".pth"}) {
      if (const auto pickles = ending_in(names, suffix); !pickles.empty()) {
        fail(Code::unsupported,
             "{} has no safetensors, only {}; pickles are never loaded, so save the model as "
             "safetensors",
             quote(folder.native()), quote_some(pickles));
      }
    }
    fail(Code::not_found, "{} has no {} file", quote(folder.native()), kSuffix);
  }
  check_complete(folder, files);
  std::vector<ShardFile> shards;
  shards.reserve(files.size());
  for (const std::string& file : files) shards.push_back({folder / file, std::nullopt});
  return shards;
}

}  // namespace

Layout find_layout(const fs::path& path) {
  std::error_code ignored;  // Opening the path reports why it cannot be read.
  if (!fs::is_directory(path, ignored)) {
    return {path.extension() == ".json" ? from_index(path)
                                        : std::vector<ShardFile>{{path, std::nullopt}},
            ""};
  }
  Layout layout{from_folder(path), ""};
  const fs::path single = path / "model.safetensors";
  if (is_present(single) &&
      std::ranges::find(layout.shards, single, &ShardFile::path) == layout.shards.end()) {
    layout.warning = fmt::format(
        "{} is ignored because the index does not list it, though transformers would load it; "
        "delete whichever is stale",
        quote(single.native()));
  }
  return layout;
}

}  // namespace rollcast
