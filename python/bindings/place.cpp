#include "place.h"

#include <bit>

namespace rollcast::python {

DeviceBlock Place::allocate(std::size_t bytes) const {
  const nb::object tensor = gpu_.attr("allocate")(bytes);
  const auto address = nb::cast<std::uintptr_t>(tensor.attr("data_ptr")());
  return {tensor, {std::bit_cast<std::byte*>(address), bytes}};
}

DenseArray Place::hold(nb::handle array) {
  DenseArray dense{.shape = {1, 1}};
  const auto set_shape = [&](std::size_t axes, auto length_of) {
    if (axes > dense.shape.size()) throw nb::type_error("an array has too many axes");
    dense.axes = axes;
    for (std::size_t axis = 0; axis < axes; ++axis) dense.shape[axis] = length_of(axis);
  };
  if (nb::isinstance<nb::tuple>(array)) {  // It holds its tensor, and the caller holds it.
    const auto parts = nb::borrow<nb::tuple>(array);
    const auto shape = nb::cast<nb::tuple>(parts[2]);
    dense.data = std::bit_cast<void*>(nb::cast<std::uintptr_t>(parts[0]));
    dense.item_bytes = nb::cast<std::size_t>(parts[1]);
    set_shape(shape.size(), [&](std::size_t axis) { return nb::cast<std::size_t>(shape[axis]); });
    return dense;
  }
  const auto& held = arrays_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(array, false));
  // Outputs are arrays that Python has just made, so they may be written.
  dense.data = const_cast<void*>(held.data());
  dense.item_bytes = held.itemsize();
  set_shape(held.ndim(), [&](std::size_t axis) { return held.shape(axis); });
  return dense;
}

Launch Place::launch(std::size_t workspace_bytes) {
  if (is_host()) return {};
  workspace_ = allocate(workspace_bytes);
  return {std::bit_cast<void*>(nb::cast<std::uintptr_t>(gpu_.attr("stream")())), workspace_.bytes};
}

}  // namespace rollcast::python
