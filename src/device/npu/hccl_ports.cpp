// HCCL listens on fixed ports unless variables say otherwise: 16666 on each device, and from 60000
// on the host. The engine beside a parameter server has those already. No call or config sets them.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <vector>

#include "device/kind.h"

namespace rollcast {
namespace {

bool is_set(const char* name) {
  return std::getenv(name) != nullptr;  // NOLINT(concurrency-mt-unsafe): see `add_to_environment`.
}

// setenv may free the array that another thread's getenv is reading, and torch and ACL have many
// threads. So this swaps in a longer copy, and frees nothing. `entries` must be literals, and it
// is called once at most.
void add_to_environment(const std::vector<const char*>& entries) {
  const std::atomic_ref<char**> environment(environ);
  static auto& longer = *new std::vector<char*>;
  for (char** old = environment; old != nullptr && *old != nullptr; ++old) longer.push_back(*old);
  for (const char* entry : entries) longer.push_back(const_cast<char*>(entry));
  longer.push_back(nullptr);
  environment = longer.data();
}

}  // namespace

// HCCL reads them when it is first used, so they change nothing if torch has used it before.
void let_the_system_choose_hccl_ports() {
  [[maybe_unused]] static const bool is_done = [] {
    std::vector<const char*> entries;
    if (!is_set("HCCL_NPU_SOCKET_PORT_RANGE")) entries.push_back("HCCL_NPU_SOCKET_PORT_RANGE=auto");
    // A range would overrule the user's base port.
    if (!is_set("HCCL_HOST_SOCKET_PORT_RANGE") && !is_set("HCCL_IF_BASE_PORT")) {
      entries.push_back("HCCL_HOST_SOCKET_PORT_RANGE=auto");
    }
    if (!entries.empty()) add_to_environment(entries);
    return true;
  }();
}

}  // namespace rollcast
