// Device memory is a memfd, named for its device. An importer holds a lock on it, which the
// exporter can see from any process, and which ends with the importer.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "simulator/state.h"

namespace rollcast::simulator {
namespace {

const std::byte* start_of(const void* address) { return static_cast<const std::byte*>(address); }
std::string label_of(int device) { return "simulated-device-" + std::to_string(device) + "."; }
std::string path_of(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

// With a lock of its own.
int reopen(int fd) { return ::open(path_of(fd).c_str(), O_RDWR | O_CLOEXEC); }

bool overlap(Range a, Range b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

void* map(int device, int fd, std::size_t bytes, bool is_import) {
  void* shadow = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  void* address = ::mmap(nullptr, bytes, allows_host_access() ? PROT_READ | PROT_WRITE : PROT_NONE,
                         MAP_SHARED, fd, 0);
  Locked()->blocks[start_of(address)] = {device, bytes, static_cast<std::byte*>(shadow), fd,
                                         is_import};
  track(is_import ? "import" : "memory", 1);
  return address;
}

// The entry of `ranges` that covers all of that range.
template <typename Ranges, typename Size>
auto covering(Ranges& ranges, const void* address, std::size_t bytes, Size size_of) {
  auto found = ranges.upper_bound(start_of(address));
  if (found == ranges.begin()) return ranges.end();
  --found;
  const bool covers =
      start_of(address) + bytes <= found->first + std::invoke(size_of, found->second);
  return covers ? found : ranges.end();
}

}  // namespace

bool allows_host_access() {
  return std::getenv("ROLLCAST_DOUBLE_HOST_ACCESS") != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

std::size_t free_bytes(int device) {
  const Locked machine;
  const std::size_t all = machine->settings.memory_bytes;
  return all - std::min(all, machine->used[device]);
}

void* allocate(int device, std::size_t bytes) {
  const Locked machine;
  if (bytes == 0 || strikes(Fault::allocate, device) || bytes > free_bytes(device)) return nullptr;
  const int fd = ::memfd_create(label_of(device).c_str(), MFD_CLOEXEC);
  if (::ftruncate(fd, static_cast<off_t>(bytes)) != 0) violate("the host is out of memory");
  machine->peak[device] = std::max(machine->peak[device], machine->used[device] += bytes);
  return map(device, fd, bytes, false);
}

int export_memory(const void* address) {
  const Locked machine;
  const auto found = machine->blocks.find(start_of(address));
  return found == machine->blocks.end() || found->second.is_import ? -1 : reopen(found->second.fd);
}

void* import_memory(int device, int fd) {
  std::error_code error;
  const std::string name = std::filesystem::read_symlink(path_of(fd), error);
  struct stat status{};
  if (name.find(label_of(device)) == std::string::npos || ::fstat(fd, &status) != 0) return nullptr;
  const int own = reopen(fd);
  ::flock(own, LOCK_SH);
  return map(device, own, static_cast<std::size_t>(status.st_size), true);
}

bool release(void* address) {
  const Locked machine;
  const auto node = machine->blocks.extract(start_of(address));
  if (!node) {
    violate("freeing what is not an allocation");
    return false;
  }
  const Block& block = node.mapped();
  track(block.is_import ? "import" : "memory", -1);
  if (!block.is_import) {
    machine->used[block.device] -= block.bytes;
    if (::flock(block.fd, LOCK_EX | LOCK_NB) != 0) violate("freeing memory that is still imported");
  }
  ::flock(block.fd, LOCK_UN);
  ::close(block.fd);
  if (is_in_use({start_of(address), block.bytes})) {
    violate("freeing memory that pending work uses");
    return true;
  }
  ::munmap(block.shadow, block.bytes);
  ::munmap(address, block.bytes);
  return true;
}

int device_at(const void* address, std::size_t bytes) {
  const Locked machine;
  const auto found = covering(machine->blocks, address, bytes, &Block::bytes);
  return found == machine->blocks.end() ? -1 : found->second.device;
}

std::byte* shadow_of(int device, const void* address, std::size_t bytes) {
  const Locked machine;
  if (device_at(address, bytes) != device) return nullptr;
  const auto found = covering(machine->blocks, address, bytes, &Block::bytes);
  return found->second.shadow + (start_of(address) - found->first);
}

std::shared_ptr<void> use(const void* address, std::size_t bytes) {
  const Locked machine;
  const auto entry = machine->in_use.emplace(machine->in_use.end(), start_of(address), bytes);
  return {nullptr, [entry](void*) { Locked()->in_use.erase(entry); }};
}

bool is_in_use(Range range) {
  const Locked machine;
  return std::ranges::any_of(machine->in_use, [&](Range used) { return overlap(used, range); });
}

bool pin(const void* host, std::size_t bytes) {
  const Locked machine;
  for (const auto& [start, size] : machine->pins) {
    if (overlap({start, size}, {start_of(host), bytes})) return false;
  }
  machine->pins[start_of(host)] = bytes;
  track("pin", 1);
  return true;
}

bool unpin(const void* host) {
  const Locked machine;
  const auto node = machine->pins.extract(start_of(host));
  if (!node) {
    violate("unpinning what is not pinned");
    return false;
  }
  track("pin", -1);
  if (is_in_use({node.key(), node.mapped()})) violate("unpinning memory that pending work uses");
  if (::msync(const_cast<void*>(host), 1, MS_ASYNC) != 0) violate("unmapping pinned memory");
  return true;
}

bool is_pinned(const void* host, std::size_t bytes) {
  const Locked machine;
  return covering(machine->pins, host, bytes, std::identity()) != machine->pins.end();
}

}  // namespace rollcast::simulator
