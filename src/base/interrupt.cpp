#include "base/interrupt.h"

#include <semaphore.h>

#include <csignal>

namespace rollcast {
namespace {

sem_t signals;  // Posting to a semaphore is one of the few things that a handler may do.

void handle_with(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

Interrupt::Interrupt() {
  ::sem_init(&signals, 0, 0);
  handle_with([](int) {
    handle_with(SIG_DFL);
    ::sem_post(&signals);
  });
}

Interrupt::~Interrupt() { handle_with(SIG_DFL); }

// NOLINTBEGIN(readability-convert-member-functions-to-static): they mean nothing without an object.
bool Interrupt::has_come() const {
  int count = 0;
  ::sem_getvalue(&signals, &count);
  return count > 0;
}

void Interrupt::wait() const {
  while (::sem_wait(&signals) != 0) {
  }
}
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace rollcast
