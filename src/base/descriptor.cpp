#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/fail.h"

namespace rollcast {

Descriptor Descriptor::duplicate() const {
  if (fd_ < 0) return {};
  Descriptor copy(::fcntl(fd_, F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_errno("cannot duplicate a descriptor");
  return copy;
}

Descriptor watch_this_process() {
  return Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, ::getpid(), 0)));
}

Doorbell::Doorbell() : fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!fd_) fail_errno("cannot make an eventfd");
}

void Doorbell::ring() const { ::eventfd_write(fd(), 1); }

void Doorbell::hush() const {
  eventfd_t rings = 0;
  ::eventfd_read(fd(), &rings);
}

Mapping::Mapping(std::size_t size, int protection, int flags, int fd) {
  if (size == 0) return;
  void* start = ::mmap(nullptr, size, protection, flags, fd, 0);
  if (start == MAP_FAILED) fail_errno(fmt::format("cannot map {} bytes", size));
  bytes_ = {static_cast<std::byte*>(start), size};
}

void Mapping::grow(std::size_t size) {
  void* start = ::mremap(bytes_.data(), bytes_.size(), size, MREMAP_MAYMOVE);
  if (start == MAP_FAILED) fail_errno(fmt::format("cannot map {} bytes", size));
  bytes_ = {static_cast<std::byte*>(start), size};
}

void Mapping::replace_with(Mapping other) {
  if (::mremap(other.bytes_.data(), bytes_.size(), bytes_.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
               bytes_.data()) == MAP_FAILED) {
    fail_errno("cannot move a mapping");
  }
  other.bytes_ = {};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace rollcast
