#include "update/expected_tensors.h"

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/digester.h"
#include "checkpoint/misfits.h"

namespace rollcast {
namespace {

bool is_wide_float(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f64; }

std::vector<Digest> digests_of(const TensorView& tensor) {
  Pieces pieces;
  cut_into_pieces(tensor.bytes, pieces);
  return Digester(tensor.device).digests_of(pieces);
}

}  // namespace

void ExpectedTensors::add(const std::string& name, DType dtype, Shape shape, std::byte* memory,
                          std::optional<Slice> part) {
  Slice slice = part ? std::move(*part) : Slice::whole(shape);
  if (!tensors_.emplace(name, Tensor{dtype, std::move(shape), memory, std::move(slice)}).second) {
    fail(Code::invalid_argument, "tensor {} is given twice", quote(name));
  }
}

std::vector<Want> ExpectedTensors::check(const Offer& offer) {
  std::vector<Want> wants;
  Misfits misfits;
  offered_.clear();
  for (const ManifestEntry& entry : offer.manifest.entries()) {
    const auto found = tensors_.find(entry.name);
    if (found == tensors_.end()) {
      misfits.unknown(entry.name);
      continue;
    }
    const Tensor& held = found->second;
    wants.push_back({wants.size(), held.part});
    ++offered_[{held.memory, held.shape}].names;
    if (held.dtype == entry.dtype ||
        (casts_ && is_wide_float(held.dtype) && is_wide_float(entry.dtype))) {
      misfits.compare_shape(entry, held.shape);
    } else {
      misfits.differs(entry.name, name_of(held.dtype), name_of(entry.dtype));
    }
  }
  for (const auto& [name, held] : tensors_) {
    if (!offer.partial && !offered_.contains({held.memory, held.shape})) misfits.missing(name);
  }
  misfits.throw_if_any();
  return wants;
}

std::optional<std::byte*> ExpectedTensors::place(const TensorView& tensor) {
  const Tensor& held = tensors_.at(tensor.name);
  Offered& offered = offered_.at({held.memory, held.shape});
  if (offered.names == 1) return held.memory;
  if (!offered.digests) {
    offered.first_name = tensor.name;
    offered.digests = digests_of(tensor);
    return held.memory;
  }
  if (digests_of(tensor) != *offered.digests) {
    fail(Code::shape_mismatch, "the model ties {} to {}, and in the checkpoint they differ",
         quote(tensor.name), quote(offered.first_name));
  }
  return std::nullopt;
}

}  // namespace rollcast
