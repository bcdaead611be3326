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
    builds_on_old_ = offer.partial && has_whole_weights();
    placement_ = has_whole_weights() ? place(builds_on_old_)
                                     : within(kOnlyWhole, [&] { return place(false); });
    if (placement_.wants.empty())
      fail(Code::shape_mismatch, "the checkpoint has none of the model's tensors");
    if (version_.empty()) version_ = offer.version;
    // New weights never go by the old ones' name unless the sender says so.
    if (version_.empty()) version_ = fmt::format("update-{}", updater_.commits_ + 1);
    return placement_.wants;
  }

  void begin() override {
    auto hold = std::make_unique<Engine::Hold>(updater_.engine_);
    // An update from disk can have failed since the check.
    if (builds_on_old_ && !has_whole_weights()) fail(Code::unavailable, "{}", kOnlyWhole);
    hold_ = std::move(hold);
  }

  void load(std::span<const TensorView> tensors) override {
    for (const TensorView& tensor : tensors) updater_.weights_.write(placement_, tensor);
  }

  void commit() override {
    hold_->commit(version_);
    hold_.reset();
    ++updater_.commits_;
  }

  void abort(bool touched) noexcept override {
    if (touched) {
      hold_->spoil(
          "an update failed half-way and left the weights mixed; nothing is served until an "
          "update succeeds");
    }
    hold_.reset();
  }

 private:
  static constexpr std::string_view kOnlyWhole =
      "the server has no whole weights, so only an update of every tensor will do";

  bool has_whole_weights() const { return updater_.engine_.status().weight_version.has_value(); }

  Updater& updater_;
  bool builds_on_old_ = false;
  std::string version_;
  LiveWeights::Placement placement_{};
  std::unique_ptr<Engine::Hold> hold_;
};

Updater::Updater(Engine& engine, LiveWeights& weights, Device& device,
                 std::chrono::duration<double> timeout)
    : engine_(engine), weights_(weights), worker_(device), timeout_(timeout) {}

std::string Updater::update(const ZmqHandles& handles, const std::string& version) {
  return run(version, [&](Loader& loader) {
    worker_.update(handles, loader,
                   {.timeout = timeout_, .check_cancelled = [this] { check_cancelled(); }});
  });
}

std::string Updater::update(const std::filesystem::path& path, const std::string& version) {
  return run(version, [&](Loader& loader) {
    const Checkpoint checkpoint = Checkpoint::open(path);
    const std::vector<Want> wants =
        loader.check({.partial = false, .manifest = Manifest::of(checkpoint.tensors())});
    loader.begin();
    bool touched = false;
    try {
      read_tensors(checkpoint, wants, [&](const TensorView& tensor) {
        check_cancelled();
        touched = true;
        loader.load({&tensor, 1});
      });
    } catch (...) {
      loader.abort(touched);
      throw;
    }
    loader.commit();
  });
}

std::string Updater::run(const std::string& version, FunctionRef<void(Loader&)> feed) {
  protocol::check_weight_version(version);
  Loader loader(*this, version);
  try {
    feed(loader);
  } catch (const Error& error) {
    engine_.metrics().updated(false);
    spdlog::warn("An update failed: {}. {}", printable(error.what(), limits::kErrorTextBytes),
                 engine_.status().weight_version ? "The old weights are still served."
                                                 : "There are no whole weights to serve.");
    throw;
  }
  engine_.metrics().updated(true);
  spdlog::info("Serving weight version {}", quote(loader.version()));
  return loader.version();
}

void Updater::check_cancelled() const {
  if (stopping_) fail(Code::cancelled, "the server is shutting down");
}

}  // namespace rollcast::serve
