#include "arrays.h"

#include <nanobind/stl/string_view.h>

#include "base/text.h"

namespace rollcast::python {
namespace {

using nb::dlpack::dtype_code;

std::string describe(nb::handle value) { return printable(nb::repr(value).c_str(), 80); }

DType from_dlpack(nb::dlpack::dtype dtype, std::string_view name) {
  const auto code = static_cast<dtype_code>(dtype.code);
  if (code == dtype_code::Float && dtype.bits == 32) return DType::f32;
  if (code == dtype_code::Float && dtype.bits == 16) return DType::f16;
  if (code == dtype_code::Bfloat && dtype.bits == 16) return DType::bf16;
  std::string_view kind = "a float type of ";
  if (code == dtype_code::Float) kind = "float";
  if (code == dtype_code::Int) kind = "int";
  if (code == dtype_code::UInt) kind = "uint";
  if (code == dtype_code::Bool) kind = "bool";
  if (code == dtype_code::Complex) kind = "complex";
  fail(Code::invalid_argument, "{} must be float32, float16 or bfloat16, got {}{}", name, kind,
       dtype.bits);
}

DeviceKind device_of(int dlpack_type, std::string_view name) {
  if (dlpack_type == nb::device::cpu::value || dlpack_type == nb::device::cuda_host::value)
    return DeviceKind::cpu;
  if (dlpack_type == nb::device::cuda::value) return DeviceKind::cuda;
  if (dlpack_type == nb::device::oneapi::value) return DeviceKind::xpu;
  fail(Code::unsupported, "{} is on a device of DLPack type {}; copy it to the CPU", name,
       dlpack_type);
}

}  // namespace

std::int64_t integer(nb::handle value, std::string_view name) {
  if (std::int64_t number = 0; PyIndex_Check(value.ptr()) != 0 && nb::try_cast(value, number))
    return number;
  fail(Code::invalid_argument, "{} must be a 64-bit integer, got {}", name, describe(value));
}

std::string_view text(nb::handle value, std::string_view name) {
  if (std::string_view string; nb::try_cast(value, string)) return string;
  fail(Code::invalid_argument, "{} must be a string, got {}", name, describe(value));
}

MatrixArgument::MatrixArgument(nb::handle source, bool is_bfloat16, std::string_view name,
                               const Place& place) {
  if (!nb::try_cast(source, array_, false) || !array_.is_valid()) {
    fail(Code::invalid_argument, "{} must be an array of float32, float16 or bfloat16, got {}",
         name, describe(source));
  }
  const std::size_t axes = array_.ndim();
  if (axes != 1 && axes != 2) {
    fail(Code::invalid_argument, "{} must be [batch, vocab] or [vocab], got {} axes", name, axes);
  }
  const auto columns = static_cast<std::int64_t>(array_.shape(axes - 1));
  if (columns > 1 && array_.size() > 0 && array_.stride(axes - 1) != 1) {
    fail(Code::invalid_argument, "the last axis of {} must be contiguous, but its stride is {}",
         name, array_.stride(axes - 1));
  }
  matrix_ = {.data = array_.data(),
             .dtype = is_bfloat16 ? DType::bf16 : from_dlpack(array_.dtype(), name),
             .rows = axes == 2 ? static_cast<std::int64_t>(array_.shape(0)) : 1,
             .columns = columns,
             .row_stride = axes == 2 ? array_.stride(0) : columns,
             .device = device_of(array_.device_type(), name),
             .device_index = place.index()};
  if (matrix_.device != DeviceKind::cpu && place.is_host()) {
    fail(Code::unsupported, "{} is on the device '{}', where it must be a torch tensor", name,
         name_of(matrix_.device));
  }
}

}  // namespace rollcast::python
