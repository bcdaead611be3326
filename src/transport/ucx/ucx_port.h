// A Port over UCX's active messages. A large message can overtake or trail smaller ones.
//
// UCX neither authenticates nor encrypts, and whoever reaches its TCP port can write this
// process's memory. So TCP stays off unless it is asked for by name.
#pragma once

#include <memory>
#include <string>

#include "transport/port.h"

namespace rollcast::transport {

struct UcxOptions {
  bool tcp = false;
  std::string device;  // "mlx5_0:1", or with `tcp` an interface like "eth0".
};

// Throws if UCX or the device is missing.
std::unique_ptr<Port> open_ucx_port(const UcxOptions& options);

}  // namespace rollcast::transport
