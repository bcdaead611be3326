// Collects every way in which a checkpoint fails to fit a model, to refuse it in one message.
#pragma once

#include <string>
#include <vector>

#include "rollcast/manifest.h"

namespace rollcast {

class Misfits {
 public:
  void missing(std::string name) { missing_.push_back(std::move(name)); }
  void unknown(std::string name) { unknown_.push_back(std::move(name)); }
  void differs(const std::string& name, std::string_view held, std::string_view offered);

  // Notes a different shape, or a slice that is not the whole tensor.
  void compare_shape(const ManifestEntry& offered, const Shape& held);

  void throw_if_any() const;

 private:
  std::vector<std::string> missing_;
  std::vector<std::string> unknown_;
  std::string first_difference_;
  std::size_t differences_ = 0;
};

}  // namespace rollcast
