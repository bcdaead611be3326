// This host's numeric addresses, as its own tables give them.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

namespace rollcast {

std::string numeric_address(const sockaddr* address);

struct Interface {
  std::string name;
  std::string address;
};

// IPv4 first, and without the link-local addresses of IPv6.
std::vector<Interface> interfaces();

bool is_loopback(const std::string& address);

// That of the default route's interface.
std::optional<std::string> default_route_address();

// The IPv4 address that the system's resolver gives this host's name.
std::optional<std::string> hostname_address();

// The first that is not loopback, if there is one.
std::string any_own_address();

}  // namespace rollcast
