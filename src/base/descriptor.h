// Owners of file descriptors and memory mappings.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <span>
#include <utility>

namespace rollcast {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  Descriptor duplicate() const;  // Of an empty one, an empty one.

 private:
  int fd_ = -1;
};

// Becomes readable when this process ends. Empty on kernels before 5.3.
Descriptor watch_this_process();

// Ends another thread's poll. Thread-safe.
class Doorbell {
 public:
  Doorbell();

  int fd() const { return fd_.get(); }  // Readable from `ring` until `hush`.
  void ring() const;
  void hush() const;

 private:
  Descriptor fd_;
};

class Mapping {
 public:
  Mapping() = default;
  // The arguments are mmap's. An empty mapping is allowed.
  Mapping(std::size_t size, int protection, int flags, int fd);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

  // Of a mapping that is not empty. It may move.
  void grow(std::size_t size);

  // Puts the pages of `other`, which is as long, at this mapping's address in one step.
  void replace_with(Mapping other);

 private:
  std::span<std::byte> bytes_;
};

}  // namespace rollcast
