#include "checkpoint/misfits.h"

#include <fmt/ranges.h>

#include "base/fail.h"
#include "base/text.h"

namespace rollcast {

void Misfits::differs(const std::string& name, std::string_view held, std::string_view offered) {
  if (differences_++ > 0) return;
  first_difference_ =
      fmt::format("{}: the model has {}, the checkpoint has {}", quote(name), held, offered);
}

void Misfits::compare_shape(const ManifestEntry& offered, const Shape& held) {
  if (offered.shape != held) {
    differs(offered.name, to_string(held), to_string(offered.shape));
  } else if (offered.slice.extents != held) {
    differs(offered.name, to_string(held), "only a slice of " + to_string(offered.slice.extents));
  }
}

void Misfits::throw_if_any() const {
  std::vector<std::string> parts;
  if (differences_ == 1) parts.push_back(first_difference_);
  if (differences_ > 1) {
    parts.push_back(fmt::format("{} (and {} more differ)", first_difference_, differences_ - 1));
  }
  if (!missing_.empty()) parts.push_back("the checkpoint lacks " + quote_some(missing_));
  if (!unknown_.empty()) parts.push_back("the model has no " + quote_some(unknown_));
  if (!parts.empty()) fail(Code::shape_mismatch, "{}", fmt::join(parts, "; "));
}

}  // namespace rollcast
