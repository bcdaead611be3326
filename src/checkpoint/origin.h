// The checkpoint that an engine was started from, as a guide to what it can load. Immutable.
//
// Engines fuse and rename their tensors, and some pass over names that they do not know, so the
// model itself cannot say whether an update fits.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "rollcast/manifest.h"

namespace rollcast {

class Origin {
 public:
  // What an update must hold.
  enum class Coverage : std::uint8_t {
    any,
    layers,  // All of each layer that it touches: of "h.3." or, without a number, of a module.
    all,
  };

  // A tensor whose name ends in one of `optional` may be absent on either side.
  Origin(const Manifest& manifest, std::vector<std::string> optional);

  // Throws if a name is unknown, a shape differs, or something is missing.
  void check(const Manifest& offered, Coverage coverage) const;

  // transformers stacks a layer's experts in memory, and saves them apart. For such a stack, the
  // names of its equal parts, in order. For any other tensor, nothing.
  std::vector<std::string> parts_of(const std::string& name, const Shape& shape) const;

 private:
  bool is_optional(const std::string& name) const;

  std::map<std::string, Shape, std::less<>> shapes_;
  std::vector<std::string> optional_;
};

}  // namespace rollcast
