// Catches SIGINT and SIGTERM while it lives, so that a program can end in good order.
// A second signal ends it at once. For programs only: a library leaves signals to its host.
#pragma once

namespace rollcast {

class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  bool has_come() const;

  void wait() const;
};

}  // namespace rollcast
