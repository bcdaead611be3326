#include "place.h"

#include <bit>

namespace rollcast::python {

DeviceBlock Place::allocate(std::size_t bytes) const {
  const nb::object tensor = gpu_.attr("allocate")(bytes);
  const auto address = nb::cast<std::uintptr_t>(tensor.attr("data_ptr")());
  return {tensor, {std::bit_cast<std::byte*>(address), bytes}};
}

Launch Place::launch(std::size_t workspace_bytes) {
  if (is_host()) return {};
  workspace_ = allocate(workspace_bytes);
  return {std::bit_cast<void*>(nb::cast<std::uintptr_t>(gpu_.attr("stream")())), workspace_.bytes};
}

}  // namespace rollcast::python
