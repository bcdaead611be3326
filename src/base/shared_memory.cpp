#include "base/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/free_memory.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/random.h"

namespace rollcast {
namespace {

constexpr std::size_t kGrowthBytes = limits::kMiB;
constexpr std::size_t kBytesBetweenChecks = 32 * limits::kMiB;

std::size_t largest_possible_bytes() {
  struct sysinfo system{};
  rlimit file_size{};  // Passing this limit would raise a signal.
  if (::sysinfo(&system) != 0 || ::getrlimit(RLIMIT_FSIZE, &file_size) != 0) {
    fail_errno("cannot learn the size of memory");
  }
  const std::size_t memory = (system.totalram + system.totalswap) * system.mem_unit;
  return std::min<std::size_t>(memory, file_size.rlim_cur) / kGrowthBytes * kGrowthBytes;
}

// Maps many pages in one call. Older kernels refuse, and then fault them in one by one.
void prefault(std::span<std::byte> bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  parallel_for(bytes.size() / kGrowthBytes, [&](std::size_t i) {
    ::madvise(&bytes[i * kGrowthBytes], kGrowthBytes, kPopulateWrite);
  });
}

Descriptor new_memory(const char* label) {
  Descriptor memory(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory) fail_errno("cannot make shared memory");
  return memory;
}

}  // namespace

SharedMemory::SharedMemory(Descriptor memory) : id_(fresh_random()), memory_(std::move(memory)) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot make a socket pair");
  }
  lease_ = Descriptor(ends[0]);
  lessor_ = Descriptor(ends[1]);
}

SharedMemory::SharedMemory(const char* label) : SharedMemory(new_memory(label)) {
  capacity_ = largest_possible_bytes();
  if (::ftruncate(memory_.get(), static_cast<off_t>(capacity_)) != 0 ||
      ::fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    fail_errno("cannot seal shared memory");
  }
}

SharedMemory::SharedMemory(Descriptor file, std::size_t bytes) : SharedMemory(std::move(file)) {
  mapping_ = Mapping(bytes, PROT_READ, MAP_SHARED, memory_.get());
}

SharedMemory::~SharedMemory() {
  // Closing is not enough, since a forked child may hold a copy. Nor may such a child end the
  // lease.
  if (::getpid() == owner_) ::shutdown(lessor_.get(), SHUT_RDWR);
}

void SharedMemory::check_room(std::size_t size) const {
  const std::size_t held = bytes().size();
  std::size_t possible = capacity_;
  if (size / kBytesBetweenChecks > held / kBytesBetweenChecks) {
    possible = std::min(possible, held + std::min(capacity_, free_memory_bytes()));
  }
  if (size > possible) {
    fail(Code::out_of_memory, "{} bytes of shared memory are needed, and this process can get {}",
         size, possible);
  }
}

void SharedMemory::reserve(std::size_t size) {
  const std::size_t held = bytes().size();
  if (size <= held) return;
  check_room(size);
  size = (size + kGrowthBytes - 1) / kGrowthBytes * kGrowthBytes;
  // In steps, because a signal undoes a whole call.
  for (std::size_t at = held; at < size;) {
    const std::size_t step = std::min(size - at, 4 * kGrowthBytes);
    if (::fallocate(memory_.get(), 0, static_cast<off_t>(at), static_cast<off_t>(step)) == 0) {
      at += step;
    } else if (errno != EINTR) {
      fail_errno(fmt::format("cannot get {} bytes of shared memory", size));
    }
  }
  pin_.reset();
  if (held == 0) {
    mapping_ = Mapping(size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get());
  } else {
    mapping_.grow(size);
  }
  prefault(bytes().subspan(held));
}

MemoryHandle SharedMemory::share(std::size_t size) const {
  return {id_, size, memory_.duplicate(), lease_.duplicate(), watch_this_process()};
}

}  // namespace rollcast
