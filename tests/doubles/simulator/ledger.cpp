// Settings, injected faults, and the record of what happened.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <utility>

#include "simulator/state.h"

namespace rollcast::simulator {
namespace {

// Never destroyed, since an abandoned thread may outlive `main`.
std::recursive_mutex& mutex() {
  static std::recursive_mutex* current = [] {
    // A forked child gets the machine whole, and a lock that no lost thread holds.
    ::pthread_atfork([] { current->lock(); }, [] { current->unlock(); },
                     [] { new (current) std::recursive_mutex; });
    return new std::recursive_mutex;
  }();
  return *current;
}

}  // namespace

Locked::Locked() : lock_(mutex()) {}

Machine* Locked::operator->() const {
  static auto* const machine = new Machine;
  return machine;
}

void configure(const Settings& settings) { Locked()->settings = settings; }
Settings settings() { return Locked()->settings; }
void inject(const Injection& injection) { Locked()->injections.push_back(injection); }

void reset() {
  const Locked machine;
  machine->settings = {};
  machine->injections.clear();
  machine->totals.clear();
  machine->peak = machine->used;
}

std::vector<std::string> leaks() {
  const Locked machine;
  std::vector<std::string> found;
  for (const auto& [what, count] : machine->alive) {
    if (count != 0) found.push_back(std::to_string(count) + " " + what);
  }
  return found;
}

std::vector<std::string> take_violations() { return std::exchange(Locked()->violations, {}); }
int alive(const std::string& what) { return Locked()->alive[what]; }
std::size_t total(const std::string& what) { return Locked()->totals[what]; }
std::size_t peak_bytes(int device) { return Locked()->peak[device]; }

std::vector<int> visible_devices(const char* variable) {
  const char* mask = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  std::vector<int> devices(mask == nullptr ? kDevices : 0);
  std::iota(devices.begin(), devices.end(), 0);
  std::istringstream in(mask == nullptr ? "" : mask);
  for (int device = 0; in >> device && device >= 0 && device < kDevices; in.ignore()) {
    devices.push_back(device);
  }
  return devices;
}

bool strikes(Fault fault, int device) {
  const Locked machine;
  for (Injection& one : machine->injections) {
    if (one.fault != fault || (one.device >= 0 && one.device != device)) continue;
    if (one.skip-- <= 0 && one.times-- > 0) return true;
  }
  return false;
}

void violate(const std::string& rule) {
  std::fprintf(stderr, "The driver's double objects: %s\n", rule.c_str());
  Locked()->violations.push_back(rule);
}

void track(const std::string& what, int change) { Locked()->alive[what] += change; }
void tally(const std::string& what, std::size_t amount) { Locked()->totals[what] += amount; }

}  // namespace rollcast::simulator
