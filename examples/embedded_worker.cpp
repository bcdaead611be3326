// A toy engine with Rollcast's worker inside it, and a trainer that updates it while it serves.
//
// A real engine gets the handles from its control route, and the trainer is another process.
#include <array>
#include <iostream>
#include <shared_mutex>

#include "rollcast/parameter_server.h"
#include "rollcast/resident_weights.h"

namespace {

using Vector = std::array<float, 4>;

// ResidentWeights checks each offer and does the copying. The engine adds when to stop serving.
class Engine : rollcast::ResidentWeights {
 public:
  explicit Engine(const std::shared_ptr<rollcast::Device>& device)
      : ResidentWeights(device), worker_(*device) {
    add("weight", rollcast::DType::f32, {4}, reinterpret_cast<std::byte*>(weight_.data()));
  }

  float predict(const Vector& input) {
    const std::shared_lock lock(serving_);
    if (mixed_) throw std::runtime_error("the weights are mixed");
    float sum = 0;
    for (std::size_t i = 0; i < input.size(); ++i) sum += weight_[i] * input[i];
    return sum;
  }

  void update(const rollcast::ZmqHandles& handles) { worker_.update(handles, *this); }

 private:
  void begin() override { serving_.lock(); }

  void commit() override {
    mixed_ = false;  // With one tensor, every update is a whole one.
    serving_.unlock();
  }

  void abort(bool touched) noexcept override {
    mixed_ |= touched;
    serving_.unlock();
  }

  Vector weight_{};
  bool mixed_ = false;
  std::shared_mutex serving_;
  rollcast::Worker worker_;
};

}  // namespace

int main() try {
  const auto device = rollcast::open_device("cpu");
  Engine engine(device);
  std::cout << "before: " << engine.predict({1, 1, 1, 1}) << '\n';

  const Vector trained = {1, 2, 3, 4};
  const std::array tensors = {rollcast::TensorView{
      "weight", rollcast::DType::f32, {4}, std::as_bytes(std::span(trained)), nullptr}};
  rollcast::ParameterServer server(*device);
  server.register_checkpoint("step-1", tensors);
  server.update("step-1", [&](const rollcast::ZmqHandles& handles, const std::stop_token&) {
    engine.update(handles);
  });
  std::cout << "after: " << engine.predict({1, 1, 1, 1}) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
