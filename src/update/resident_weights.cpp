#include "rollcast/resident_weights.h"

#include "base/fail.h"
#include "update/expected_tensors.h"

namespace rollcast {

ResidentWeights::ResidentWeights(std::shared_ptr<Device> device)
    : device_(std::move(device)), tensors_(std::make_unique<ExpectedTensors>(false)) {}

ResidentWeights::~ResidentWeights() = default;

void ResidentWeights::add(const std::string& name, DType dtype, Shape shape, std::byte* memory,
                          std::optional<Slice> part) {
  tensors_->add(name, dtype, std::move(shape), memory, std::move(part));
}

std::vector<Want> ResidentWeights::check(const Offer& offer) { return tensors_->check(offer); }

void ResidentWeights::load(std::span<const TensorView> tensors) {
  std::vector<Transfer> from_host;
  std::vector<Transfer> from_device;
  for (const TensorView& tensor : tensors) {
    if (tensor.device != nullptr && tensor.device->key() != device_->key()) {
      fail(Code::invalid_argument, "the weights are on {}, and their worker on {}", device_->key(),
           tensor.device->key());
    }
    if (const auto memory = tensors_->place(tensor)) {
      (tensor.device ? from_device : from_host).push_back({*memory, tensor.bytes});
    }
  }
  device_->copy(Direction::to_device, from_host);
  device_->copy(Direction::within_device, from_device);
}

}  // namespace rollcast
