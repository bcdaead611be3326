// Turns ZeroMQ's exceptions into ours.
#pragma once

#include <zmq.hpp>

#include "base/fail.h"

namespace rollcast::transport {

// For `reconnect_ivl`. The setting that means never, -1, makes libzmq 4.3 use freed memory.
inline constexpr int kNeverReconnect = 1'000'000'000;

template <typename Work>
auto guarded(Work work) {
  try {
    return work();
  } catch (const zmq::error_t& error) {
    fail(Code::internal, "ZeroMQ: {}", error.what());
  }
}

}  // namespace rollcast::transport
