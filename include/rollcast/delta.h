// Lossless deltas between two checkpoints, as files. See also Checkpoint::patched.
//
// The output must not exist. It appears whole or not at all, and the inputs are never changed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "rollcast/progress.h"

namespace rollcast {

struct DeltaReport {
  // Digests of the old and the new tensors, in hexadecimal. They do not depend on the sharding.
  std::string base;
  std::string result;
  std::size_t tensors = 0;
  std::size_t bytes = 0;  // Of the new files.
  std::size_t delta_bytes = 0;
  std::size_t whole_bytes = 0;  // The part of those that is carried as it is.
};

// `before` and `after` are safetensors files or folders. Tensors are matched by name.
DeltaReport diff(const std::filesystem::path& before, const std::filesystem::path& after,
                 const std::filesystem::path& output, const ProgressCallback& on_progress = {});

// Restores the file or the folder that was `after`, byte for byte.
DeltaReport patch(const std::filesystem::path& before, const std::filesystem::path& delta,
                  const std::filesystem::path& output, const ProgressCallback& on_progress = {});

}  // namespace rollcast
