// The loaded model with everything around it: what the routes work on. Thread-safe.
#pragma once

#include <memory>

#include "serve/engine/updater.h"
#include "serve/options.h"

namespace rollcast::serve {

struct Service {
  explicit Service(const Options& chosen);

  Options options;
  std::shared_ptr<Device> device;
  SamplingBackend backend;
  std::unique_ptr<Model> model;
  Engine engine;
  Updater updater;
};

}  // namespace rollcast::serve
