// Where a sampling call runs: on the host, or on a stream of torch's, with memory from torch.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <vector>

#include "base/fail.h"
#include "bindings.h"
#include "rollcast/sample.h"

namespace rollcast::python {

// Memory on a device, and the tensor that owns it.
struct DeviceBlock {
  nb::object tensor;
  std::span<std::byte> bytes;
};

// A borrowed array of settings, ids or outputs, with at most two axes.
struct DenseArray {
  void* data;
  std::size_t item_bytes;
  std::size_t axes;
  std::array<std::size_t, 2> shape;  // 1 for an axis that it lacks.

  template <typename T>
  std::span<T> as() const {
    if (item_bytes != sizeof(T)) throw nb::type_error("an array has the wrong dtype");
    return {static_cast<T*>(data), shape[0] * shape[1]};
  }
};

// It keeps the call's arrays alive.
class Place {
 public:
  // `gpu` is None, or a `Gpu` of _gpu.py.
  explicit Place(nb::handle gpu) : gpu_(gpu) {}

  bool is_host() const { return gpu_.is_none(); }
  int index() const { return is_host() ? 0 : nb::cast<int>(gpu_.attr("index")); }

  // torch's allocator keeps it for this stream, and for a graph that is being captured.
  DeviceBlock allocate(std::size_t bytes) const;

  Launch launch(std::size_t workspace_bytes);

  // Python has seen to it that the array is here, dense, and of that type.
  template <typename T>
  std::span<T> span_of(nb::handle array) {
    return hold(array).as<T>();
  }

  // `array` is what `Gpu.export` returns, or speaks DLPack or the buffer protocol.
  DenseArray hold(nb::handle array);

  // `value` is a number, or an array. One with no axes stands for every row.
  template <typename T>
  PerRow<T> per_row(nb::handle value, std::string_view name) {
    if (!PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr())) {
      const DenseArray array = hold(value);
      const auto setting = [&](auto values) {
        return array.axes == 0 ? PerRow<T>::shared(values.data()) : PerRow<T>(values);
      };
      if constexpr (std::is_same_v<T, std::int64_t>) {
        if (array.item_bytes == sizeof(std::int32_t))
          return setting(array.as<const std::int32_t>());
      }
      return setting(array.as<const T>());
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (double number = 0; nb::try_cast(value, number)) return static_cast<T>(number);
    } else {
      if (T number = 0; nb::try_cast(value, number, false)) return number;
      if (std::int64_t negative = 0; nb::try_cast(value, negative, false))
        return static_cast<T>(negative);
    }
    fail(Code::invalid_argument, "{} must be a 64-bit {}, got {}", name,
         std::is_integral_v<T> ? "integer" : "number", nb::repr(value).c_str());
  }

 private:
  nb::handle gpu_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  DeviceBlock workspace_;
};

}  // namespace rollcast::python
