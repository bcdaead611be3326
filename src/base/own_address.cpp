#include "base/own_address.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <sstream>
#include <utility>

#include "base/fail.h"

namespace rollcast {

std::string numeric_address(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<Interface> interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) fail_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
      if (one->ifa_addr == nullptr || std::cmp_not_equal(one->ifa_addr->sa_family, family))
        continue;
      std::string address = numeric_address(one->ifa_addr);
      if (!address.starts_with("fe80:")) found.push_back({one->ifa_name, std::move(address)});
    }
  }
  return found;
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::optional<std::string> default_route_address() {
  const auto all = interfaces();
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string name;
    std::string destination;
    std::istringstream(line) >> name >> destination;
    const auto found = std::ranges::find(all, name, &Interface::name);
    if (destination == "00000000" && found != all.end()) return found->address;
  }
  return std::nullopt;
}

std::optional<std::string> hostname_address() {
  std::array<char, NI_MAXHOST> name{};
  const addrinfo hints{.ai_family = AF_INET};
  addrinfo* found = nullptr;
  if (::gethostname(name.data(), name.size() - 1) != 0 ||
      ::getaddrinfo(name.data(), nullptr, &hints, &found) != 0) {
    return std::nullopt;
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  return numeric_address(found->ai_addr);
}

std::string any_own_address() {
  const auto all = interfaces();
  const auto outward = std::ranges::find_if_not(all, is_loopback, &Interface::address);
  return outward != all.end() ? outward->address : "127.0.0.1";
}

}  // namespace rollcast
