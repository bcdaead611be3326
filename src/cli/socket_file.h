// The name of a Unix socket that this process is about to listen on.
//
// A small child process removes the file when this one ends, even by SIGKILL. Make it before any
// thread. It also keeps whatever this process creates private to its user.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/descriptor.h"

namespace rollcast::cli {

class SocketFile {
 public:
  // Throws if the path is in use. A dead socket's file is cleared away.
  explicit SocketFile(const std::string& path);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

 private:
  Descriptor lifeline_;
  pid_t janitor_;
};

}  // namespace rollcast::cli
