// A process whose standard output we read, for as long as it takes. It never outlives us.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace rollcast::cli {

class Child {
 public:
  Child(const std::string& program, std::vector<std::string> arguments);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }

  // Absent if the child ended first.
  std::optional<std::string> read_line();

 private:
  Descriptor output_;
  pid_t pid_;
};

}  // namespace rollcast::cli
