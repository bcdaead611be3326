// A regular file, open for reading. Reads are thread-safe, and errors name the file.
#pragma once

#include <cstddef>
#include <ctime>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace rollcast {

class File {
 public:
  explicit File(std::filesystem::path path);

  std::size_t size() const { return size_; }

  // Fills `to` or throws. Unlike a mapping, this cannot raise SIGBUS when the file shrinks.
  void read(std::size_t offset, std::span<std::byte> to) const;
  std::string read_text(std::size_t offset, std::size_t size) const;

  const Descriptor& descriptor() const { return fd_; }

  // Throws if the file was written to since it was opened.
  void check_unchanged() const;

 private:
  std::filesystem::path path_;
  Descriptor fd_;
  std::size_t size_;
  std::timespec modified_{};
};

// Replaces the file in one step, with one that only this user can read.
void write_private_file(const std::filesystem::path& path, std::string_view content);

// True for a link that points nowhere too, so that opening it reports the real trouble.
bool is_present(const std::filesystem::path& path);

// Throws if `head`, the start of a file, is the stub that a clone without Git LFS leaves.
void refuse_lfs_pointer(std::string_view head);

}  // namespace rollcast
