// What the simulator's parts share.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "simulator/simulator.h"

namespace rollcast::simulator {

struct Block {
  int device;
  std::size_t bytes;
  std::byte* shadow;  // Where its content really is.
  int fd;
  bool is_import;
};

using Range = std::span<const std::byte>;

struct Machine {
  Settings settings;
  std::vector<Injection> injections;
  std::map<std::string, int> alive;
  std::map<std::string, std::size_t> totals;
  std::vector<std::string> violations;
  std::map<const std::byte*, Block> blocks;
  std::map<const std::byte*, std::size_t> pins;
  std::list<Range> in_use;                            // By pending work.
  std::multimap<int, std::shared_ptr<void>> kernels;  // The engine's, by device.
  std::map<int, std::size_t> used;
  std::map<int, std::size_t> peak;
};

// The machine, for one thread at a time. It may be taken again within.
class Locked {
 public:
  Locked();

  Machine* operator->() const;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

// The content of device memory, or null unless it is all on that device.
std::byte* shadow_of(int device, const void* address, std::size_t bytes);

// Marks a range as in use for as long as the result lives.
std::shared_ptr<void> use(const void* address, std::size_t bytes);
bool is_in_use(Range range);

}  // namespace rollcast::simulator
