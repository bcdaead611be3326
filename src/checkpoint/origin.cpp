#include "checkpoint/origin.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "checkpoint/misfits.h"
#include "checkpoint/names.h"

namespace rollcast {
namespace {

// Up to and with the last dot.
std::string_view module_of(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }

// Its layer, or outside any layer its module.
std::string_view block_of(std::string_view name) { return module_of(layer_of(name)); }

// Scales are saved now as [] and now as [1].
bool is_one_number(const Shape& shape) {
  return std::ranges::all_of(shape, [](auto extent) { return extent == 1; });
}

}  // namespace

Origin::Origin(const Manifest& manifest, std::vector<std::string> optional)
    : optional_(std::move(optional)) {
  for (const ManifestEntry& entry : manifest.entries()) shapes_.emplace(entry.name, entry.shape);
}

void Origin::check(const Manifest& offered, Coverage coverage) const {
  Misfits misfits;
  std::set<std::string> given;
  std::set<std::string_view> blocks;
  for (const ManifestEntry& entry : offered.entries()) {
    blocks.insert(block_of(entry.name));
    if (const auto found = shapes_.find(entry.name); found != shapes_.end()) {
      given.insert(entry.name);
      if (!is_one_number(found->second) || !is_one_number(entry.shape)) {
        misfits.compare_shape(entry, found->second);
      }
    } else if (const auto parts = parts_of(entry.name, entry.shape); !parts.empty()) {
      given.insert(parts.begin(), parts.end());
    } else if (!is_optional(entry.name)) {
      misfits.unknown(entry.name);
    }
  }
  for (const auto& [name, shape] : shapes_) {
    const bool is_due = coverage == Coverage::all ||
                        (coverage == Coverage::layers && blocks.contains(block_of(name)));
    if (is_due && !given.contains(name) && !is_optional(name)) misfits.missing(name);
  }
  misfits.throw_if_any();
}

std::vector<std::string> Origin::parts_of(const std::string& name, const Shape& shape) const {
  std::vector<std::string_view> kinds;
  if (name.ends_with(".experts.gate_up_proj")) kinds = {"gate_proj", "up_proj"};
  if (name.ends_with(".experts.down_proj")) kinds = {"down_proj"};
  const auto each = static_cast<Shape::value_type>(kinds.size());
  if (kinds.empty() || shape.size() != 3 || shape[1] % each != 0) return {};
  const Shape part = {shape[1] / each, shape[2]};
  std::vector<std::string> parts;
  for (Shape::value_type expert = 0; expert < shape[0]; ++expert) {
    for (const std::string_view kind : kinds) {
      parts.push_back(fmt::format("{}{}.{}.weight", module_of(name), expert, kind));
      const auto found = shapes_.find(parts.back());
      if (found == shapes_.end() || found->second != part) return {};
    }
  }
  return parts;
}

bool Origin::is_optional(const std::string& name) const {
  return std::ranges::any_of(optional_,
                             [&](const std::string& end) { return name.ends_with(end); });
}

}  // namespace rollcast
