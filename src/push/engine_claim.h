// Keeps other pushers on this host away from an engine while it lives.
//
// SGLang and vLLM have one switch for pausing. A second pusher would take the first one's pause for
// its own, and write after the first had resumed the engine.
#pragma once

#include "base/descriptor.h"
#include "base/uninherited.h"
#include "push/http_client.h"

namespace rollcast {

class EngineClaim {
 public:
  explicit EngineClaim(const HttpClient& engine);  // Throws if another has it.

 private:
  Descriptor socket_;
  Uninherited uninherited_;
};

}  // namespace rollcast
