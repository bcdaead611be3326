// Follows a generation on a client's thread, as one reply or as a stream of events.
#pragma once

#include <memory>

#include "serve/engine/engine.h"
#include "serve/routes/http_server.h"

namespace rollcast::serve {

// One API's way of writing steps down.
class Transcript {
 public:
  virtual ~Transcript() = default;

  virtual void add(const Step& step) = 0;

  // Called after each step of a stream, or once after the last.
  virtual Json render() = 0;

  // Sends whatever ends a stream.
  virtual void close(const Client& /*client*/) {}
};

// The generation is cancelled if its client goes away.
Response answer(Engine& engine, GenerationRequest request, std::shared_ptr<Transcript> transcript,
                bool stream, const Client& client);

}  // namespace rollcast::serve
