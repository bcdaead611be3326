#include "outputs.h"

#include <nanobind/stl/vector.h>

#include <array>

namespace rollcast::python {
namespace {

std::size_t padded(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

template <typename T>
constexpr const char* kTorchName = std::is_floating_point_v<T> ? "float32" : "int32";
template <>
constexpr const char* kTorchName<std::uint8_t> = "bool";

}  // namespace

Outputs::Outputs(const Matrix& input, const SampleOptions& options, std::size_t ids_per_row,
                 bool single_row, const Place& place)
    : single_row_(single_row), device_(input.device, input.device_index) {
  const SampleSizes sizes = sample_sizes(input, options);
  widths_ = sample_sizes({.data = this, .columns = 1}, {.logprobs = options.logprobs,
                                                        .top_logprobs = options.top_logprobs,
                                                        .mask_cap = options.mask_cap});
  widths_.token_logprobs = ids_per_row;
  std::size_t bytes = 0;
  for_each_field([&](std::string_view, auto field,
                     std::size_t size) { bytes += padded(size * sizeof field[0]); },
                 fields_, sizes);
  // Not zeroed: sampling writes every element.
  if (place.is_host()) {
    memory_.reset(new std::byte[bytes]);
  } else {
    block_ = place.allocate(bytes);
  }
  std::byte* next = place.is_host() ? memory_.get() : block_.bytes.data();
  for_each_field(
      [&]<typename T>(std::string_view, std::span<T>& field, std::size_t size) {
        field = {reinterpret_cast<T*>(next), size};
        next += padded(field.size_bytes());
      },
      fields_, sizes);
}

const SampleOutput& Outputs::fields_beside(const Matrix& input) const {
  if (device_ != std::pair(input.device, input.device_index)) {
    fail(Code::invalid_argument, "out is on {}:{}, and the input on {}:{}", name_of(device_.first),
         device_.second, name_of(input.device), input.device_index);
  }
  return fields_;
}

nb::object Outputs::view(nb::handle_t<Outputs> owner, std::string_view wanted, bool is_list) {
  const auto& self = nb::cast<const Outputs&>(owner);
  const std::size_t rows = self.fields_.tokens.size();
  nb::object array = nb::none();
  for_each_field(
      [&]<typename T>(std::string_view name, std::span<T> field, std::size_t width) {
        if (name != wanted || width == 0) return;
        const std::array<std::size_t, 2> shape = {rows, width};
        const std::size_t first = self.single_row_ ? 1 : 0;
        using Element = std::conditional_t<std::is_same_v<T, std::uint8_t>, bool, T>;
        const auto axes = std::span(shape).subspan(first, (is_list ? 2 : 1) - first);
        if (!self.block_.tensor) {
          array = nb::ndarray<nb::numpy>(field.data(), axes.size(), axes.data(), owner, nullptr,
                                         nb::dtype<Element>())
                      .cast();
          return;
        }
        array = nb::make_tuple(self.block_.tensor, kTorchName<T>,
                               field.data() - reinterpret_cast<T*>(self.block_.bytes.data()),
                               std::vector(axes.begin(), axes.end()));
      },
      self.fields_, self.widths_);
  return array;
}

}  // namespace rollcast::python
