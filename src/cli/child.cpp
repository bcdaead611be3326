#include "cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/fail.h"

namespace rollcast::cli {

Child::Child(const std::string& program, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), program);
  std::vector<char*> argv(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  output_ = Descriptor(ends[0]);
  const Descriptor input(ends[1]);

  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) fail_errno("cannot start a process");
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() == parent && ::dup2(input.get(), STDOUT_FILENO) >= 0)
      ::execvp(argv[0], argv.data());
    ::_exit(127);
  }
}

Child::~Child() {
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::optional<std::string> Child::read_line() {
  std::string line;
  for (char c = 0; ::read(output_.get(), &c, 1) == 1; line += c) {
    if (c == '\n') return line;
  }
  return std::nullopt;
}

}  // namespace rollcast::cli
