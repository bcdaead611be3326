#include "base/free_memory.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace rollcast {
namespace {

namespace fs = std::filesystem;

// The number after `key` at the start of a line, or with no key the first in the file.
std::optional<std::size_t> number_in(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct GroupFiles {
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

std::size_t left_in_group(const fs::path& folder, const GroupFiles& files) {
  const auto limit = number_in(folder / files.limit);
  if (!limit) return SIZE_MAX;
  const std::size_t cache = number_in(folder / "memory.stat", files.active_cache).value_or(0) +
                            number_in(folder / "memory.stat", files.inactive_cache).value_or(0);
  const std::size_t usage = number_in(folder / files.usage).value_or(0);
  return *limit - std::min(*limit, usage - std::min(usage, cache));
}

std::size_t left_in_groups() {
  // Version 1, as a container sees it.
  std::size_t left =
      left_in_group("/sys/fs/cgroup/memory", {"memory.limit_in_bytes", "memory.usage_in_bytes",
                                              "total_active_file", "total_inactive_file"});
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    fs::path folder = "/sys/fs";
    for (const fs::path& level : fs::path("cgroup" + line.substr(3))) {
      folder /= level;
      left = std::min(left, left_in_group(folder, {"memory.max", "memory.current", "active_file",
                                                   "inactive_file"}));
    }
  }
  return left;
}

}  // namespace

std::size_t free_memory_bytes() {
  const auto available = number_in("/proc/meminfo", "MemAvailable:");
  const std::size_t swap = number_in("/proc/meminfo", "SwapFree:").value_or(0);
  return std::min(available ? (*available + swap) * 1024 : SIZE_MAX, left_in_groups());
}

}  // namespace rollcast
