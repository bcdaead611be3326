// The thread that runs the model, the queue before it, and the pause in which its weights change.
// Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "serve/engine/batcher.h"

namespace rollcast::serve {

class Engine {
 public:
  // Holds the engine between two steps for as long as it lives. Requests wait in the queue.
  class Pause {
   public:
    explicit Pause(Engine& engine);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

    // The weights are whole and new, so nothing computed from the old ones survives.
    void commit(const std::string& weight_version);

    // The weights are partly old and partly new: every request fails until a commit.
    void spoil();

   private:
    Engine& engine_;
  };

  Engine(const Model& model, const Capacity& capacity, SamplingBackend backend,
         std::string weight_version);
  ~Engine();

  const Capacity& capacity() const { return capacity_; }

  // Absent while the weights are mixed.
  std::optional<std::string> weight_version() const;

  // Throws the reason why requests are refused, if there is one.
  void check_serving() const;

  // The request fits the capacity.
  std::shared_ptr<Generation> submit(GenerationRequest request);

  // Fails what is queued or running, and whatever comes later.
  void stop();

 private:
  void run();
  std::optional<Error> refusal() const;
  void fail_all(const Error& error);

  Capacity capacity_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Generation>> queue_;
  std::optional<std::string> weight_version_;
  int pauses_waiting_ = 0;
  bool stopping_ = false;
  bool held_ = false;  // Whoever set this, a step or a pause, owns the batcher and the weights.
  Batcher batcher_;
  std::jthread thread_;
};

}  // namespace rollcast::serve
