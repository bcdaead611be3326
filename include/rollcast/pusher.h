// All that a trainer needs to put its weights into running engines: SGLang, vLLM or Rollcast's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rollcast/parameter_server.h"

namespace rollcast {

inline constexpr int kDaemonPort = 30900;  // Where `rollcast ps --listen` is by default.

struct Endpoint {
  std::string url;
  std::string uds;      // A Unix socket to reach the URL through.
  std::string api_key;  // For the control routes.

  // "host:port" of the daemon on each of the engine's hosts, in the order of its ranks. By default
  // none if the URL is on this host, and otherwise the one at the URL's host.
  std::vector<std::string> daemons;

  std::optional<int> workers;  // By default the engine is asked.

  // Each worker's device, in the order of the engine's ranks: its key, or a name such as "cuda:4"
  // as the process that feeds it counts. By default each host's first devices.
  std::vector<std::string> devices;
};

struct PushOptions {
  std::string version;  // By default "update-1", "update-2" and so on.
  bool partial = false;
  std::size_t bucket_bytes = 0;                                     // As in UpdateOptions.
  std::chrono::duration<double> timeout = std::chrono::minutes(5);  // For each wait.
  ProgressCallback on_progress;
};

struct PushReport : UpdateReport {
  std::string weight_version;  // As the first engine now names it.
};

// Keep one between steps: it keeps its shared memory, the workers' mappings of it, and its
// connections. Thread-safe; one push runs at a time.
class Pusher {
 public:
  // Of `network`, only the token, the interface and the transport's settings are used. `device`
  // gives the kind that the engines run on, and the one to keep a trainer's tensors on.
  explicit Pusher(std::vector<Endpoint> engines, const std::string& device = "auto",
                  Job network = Job::alone());
  ~Pusher();

  // Copies the weights, pauses the engines, updates them, flushes their caches, sets the version
  // and resumes them. An engine that may be mixed is left paused, until a whole push succeeds.
  PushReport push(const WeightSource& weights, const PushOptions& options = {});

  // Frees the memory and the communicators that are kept between pushes. The next takes them anew.
  void release();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rollcast
