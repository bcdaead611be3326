// The tensors that an engine has, to hold each offer against. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "checkpoint/digest.h"
#include "rollcast/worker.h"

namespace rollcast {

class ExpectedTensors {
 public:
  // With `casts`, the engine converts between the floating-point types of 16 bits and more.
  explicit ExpectedTensors(bool casts) : casts_(casts) {}

  // Tensors with the same `memory` are tied: an offer needs only one of their names.
  // With a `part`, the memory holds only that of a tensor of this shape.
  void add(const std::string& name, DType dtype, Shape shape, std::byte* memory,
           std::optional<Slice> part);

  // Throws unless the offer fits.
  std::vector<Want> check(const Offer& offer);

  // Where a tensor of the checked offer goes. Nothing if it has been written under another name,
  // and an error if that was with other values.
  std::optional<std::byte*> place(const TensorView& tensor);

 private:
  struct Tensor {
    DType dtype;
    Shape shape;
    std::byte* memory;
    Slice part;
  };

  struct Offered {
    std::size_t names = 0;
    std::string first_name;
    std::optional<std::vector<Digest>> digests;
  };

  bool casts_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::pair<std::byte*, Shape>, Offered> offered_;
};

}  // namespace rollcast
