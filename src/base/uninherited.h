// Keeps a descriptor from forked children, for as long as this lives. Thread-safe.
//
// A trainer's data loaders are forks of it, and can outlive it. With its listening sockets, they
// would keep its addresses from the process that replaces it.
#pragma once

#include <atomic>
#include <memory>

namespace rollcast {

class Uninherited {
 public:
  Uninherited() = default;
  explicit Uninherited(int fd);  // It must stay open until this is gone.

 private:
  struct Release {
    void operator()(std::atomic<int>* entry) const { *entry = 0; }
  };

  std::unique_ptr<std::atomic<int>, Release> entry_;
};

}  // namespace rollcast
