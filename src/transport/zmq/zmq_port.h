// A Port over ZeroMQ and TCP. It keeps messages in order. Addresses are "host:port", numeric.
#pragma once

#include <memory>
#include <optional>

#include "transport/address.h"
#include "transport/port.h"

namespace rollcast::transport {

// With a `token`, traffic is encrypted, and only ports with the same token get through.
// Port 0 in `listen` takes a free one.
std::unique_ptr<Port> open_zmq_port(const std::string& token,
                                    const std::optional<HostPort>& listen = std::nullopt);

}  // namespace rollcast::transport
