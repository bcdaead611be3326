#include "serve/engine/engine.h"

#include <utility>

#include "base/fail.h"
#include "base/limits.h"

namespace rollcast::serve {

Engine::Pause::Pause(Engine& engine) : engine_(engine) {
  std::unique_lock lock(engine.mutex_);
  ++engine.pauses_waiting_;
  engine.changed_.wait(lock, [&] { return !engine.held_; });
  --engine.pauses_waiting_;
  engine.held_ = true;
}

Engine::Pause::~Pause() {
  const std::scoped_lock lock(engine_.mutex_);
  engine_.held_ = false;
  engine_.changed_.notify_all();
}

void Engine::Pause::commit(const std::string& weight_version) {
  engine_.batcher_.clear_cache();
  // Publish the version last: whoever sees it must also see every byte written before.
  const std::scoped_lock lock(engine_.mutex_);
  engine_.weight_version_ = weight_version;
}

void Engine::Pause::spoil() {
  const std::scoped_lock lock(engine_.mutex_);
  engine_.weight_version_.reset();
}

Engine::Engine(const Model& model, const Capacity& capacity, SamplingBackend backend,
               std::string weight_version)
    : capacity_(capacity),
      weight_version_(std::move(weight_version)),
      batcher_(model, capacity, backend),
      thread_([this] { run(); }) {}

Engine::~Engine() { stop(); }

std::optional<std::string> Engine::weight_version() const {
  const std::scoped_lock lock(mutex_);
  return weight_version_;
}

std::optional<Error> Engine::refusal() const {
  if (stopping_) return Error(Code::unavailable, "the server is shutting down");
  if (weight_version_) return std::nullopt;
  return Error(Code::unavailable,
               "an update failed half-way and left the weights mixed; nothing is served until an "
               "update succeeds");
}

void Engine::check_serving() const {
  const std::scoped_lock lock(mutex_);
  if (const auto error = refusal()) throw Error(*error);
}

std::shared_ptr<Generation> Engine::submit(GenerationRequest request) {
  auto generation = std::make_shared<Generation>(std::move(request));
  const std::scoped_lock lock(mutex_);
  if (const auto error = refusal()) throw Error(*error);
  std::erase_if(queue_, [](const auto& queued) { return queued->is_cancelled(); });
  if (queue_.size() >= limits::kQueuedRequests) {
    fail(Code::unavailable, "{} requests are already waiting; try again later", queue_.size());
  }
  queue_.push_back(generation);
  changed_.notify_all();
  return generation;
}

void Engine::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void Engine::fail_all(const Error& error) {
  for (const auto& generation : std::exchange(queue_, {})) generation->fail(error);
  batcher_.fail_all(error);
}

void Engine::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] {
      return !held_ && pauses_waiting_ == 0 &&
             (stopping_ || !queue_.empty() || !batcher_.is_idle());
    });
    if (const auto error = refusal()) {
      fail_all(*error);
      if (stopping_) return;
      continue;
    }
    while (!queue_.empty() && batcher_.admit(queue_.front())) queue_.pop_front();
    const std::string version = weight_version_.value_or("");
    held_ = true;
    lock.unlock();
    try {
      batcher_.step(version);
    } catch (...) {
      batcher_.fail_all(current_error());
    }
    lock.lock();
    held_ = false;
    changed_.notify_all();
  }
}

}  // namespace rollcast::serve
