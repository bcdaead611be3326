#include "rollcast/resident_weights.h"

#include "update/expected_tensors.h"

namespace rollcast {

ResidentWeights::ResidentWeights(std::shared_ptr<Device> device)
    : device_(std::move(device)), tensors_(std::make_unique<ExpectedTensors>(false)) {}

ResidentWeights::~ResidentWeights() = default;

void ResidentWeights::add(const std::string& name, DType dtype, Shape shape, std::byte* memory) {
  tensors_->add(name, dtype, std::move(shape), memory);
}

std::vector<Want> ResidentWeights::check(const Offer& offer) {
  tensors_->check(offer);
  return WeightLoader::check(offer);
}

void ResidentWeights::load(std::span<const TensorView> tensors) {
  std::vector<Upload> uploads;
  for (const TensorView& tensor : tensors) {
    if (const auto memory = tensors_->place(tensor)) uploads.push_back({*memory, tensor.bytes});
  }
  device_->upload(uploads);
}

}  // namespace rollcast
