// Cutting a box out of a dense tensor.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "rollcast/manifest.h"

namespace rollcast {

// A dense copy of `wanted`, which lies within the entry's slice. Elements are whole bytes.
std::vector<std::byte> copy_slice(const ManifestEntry& entry, std::span<const std::byte> held,
                                  const Slice& wanted);

}  // namespace rollcast
