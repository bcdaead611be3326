#include "serve/engine/updater.h"

#include <spdlog/spdlog.h>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "update/messages.h"

namespace rollcast::serve {

class Updater::Loader final : public WeightLoader {
 public:
  Loader(Updater& updater, std::string version) : updater_(updater), version_(std::move(version)) {}

  const std::string& version() const { return version_; }

  std::vector<Want> check(const Offer& offer) override {
    const auto place = [&](bool partial) {
      return updater_.weights_.place(offer.manifest, partial);
    };
    placement_ =
        updater_.engine_.weight_version()
            ? place(offer.partial)
            : within("the weights are still mixed, and only an update of every tensor mends them",
                     [&] { return place(false); });
    if (placement_.wants.empty())
      fail(Code::shape_mismatch, "the checkpoint has none of the model's tensors");
    if (version_.empty()) version_ = offer.version;
    // New weights never go by the old ones' name unless the sender says so.
    if (version_.empty()) version_ = fmt::format("update-{}", updater_.commits_ + 1);
    return placement_.wants;
  }

  void begin() override { pause_ = std::make_unique<Engine::Pause>(updater_.engine_); }

  void load(std::span<const TensorView> tensors) override {
    for (const TensorView& tensor : tensors) updater_.weights_.write(placement_, tensor);
  }

  void commit() override {
    pause_->commit(version_);
    pause_.reset();
    ++updater_.commits_;
  }

  void abort(bool touched) noexcept override {
    if (touched) pause_->spoil();
    pause_.reset();
  }

 private:
  Updater& updater_;
  std::string version_;
  LiveWeights::Placement placement_{};
  std::unique_ptr<Engine::Pause> pause_;
};

Updater::Updater(Engine& engine, LiveWeights& weights, Device& device,
                 std::chrono::duration<double> timeout)
    : engine_(engine), weights_(weights), worker_(device), timeout_(timeout) {}

std::string Updater::update(const ZmqHandles& handles, const std::string& version) {
  protocol::check_weight_version(version);
  Loader loader(*this, version);
  const auto check_cancelled = [this] {
    if (stopping_) fail(Code::cancelled, "the server is shutting down");
  };
  try {
    worker_.update(handles, loader, {.timeout = timeout_, .check_cancelled = check_cancelled});
  } catch (const Error& error) {
    spdlog::warn("An update failed: {}. {}", printable(error.what(), limits::kErrorTextBytes),
                 engine_.weight_version() ? "The old weights are still served."
                                          : "The weights are mixed, and are not served.");
    throw;
  }
  spdlog::info("Serving weight version {}", quote(loader.version()));
  return loader.version();
}

}  // namespace rollcast::serve
