#include "cli/socket_file.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"

namespace rollcast::cli {
namespace {

// Returns whether the path is free.
bool remove_if_dead(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return true;
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const Descriptor probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  return S_ISSOCK(status.st_mode) &&
         ::connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
         errno == ECONNREFUSED && ::unlink(path.c_str()) == 0;
}

[[noreturn]] void tidy_up_after_parent(const std::string& path, const Descriptor& lifeline) {
  ::setsid();  // Out of reach of a signal to the whole group.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
  char byte = 0;
  while (::read(lifeline.get(), &byte, 1) < 0 && errno == EINTR) {
  }
  // A dying process closes its descriptors one by one.
  for (int tries = 0; tries < 25 && !remove_if_dead(path); ++tries) {
    std::this_thread::sleep_for(limits::kPollInterval);
  }
  ::_exit(0);
}

}  // namespace

SocketFile::SocketFile(const std::string& path) {
  // An abstract name has no owner or mode to keep other users out.
  if (path.empty() || path.starts_with('@') || path.size() >= sizeof(sockaddr_un::sun_path)) {
    fail(Code::invalid_argument, "{} cannot be a socket's file: it needs a path of under {} bytes",
         quote(path), sizeof(sockaddr_un::sun_path));
  }
  if (!remove_if_dead(path)) {
    fail(Code::unavailable, "{} is in use, or is not a socket; it is left as it is", quote(path));
  }
  ::umask(S_IRWXG | S_IRWXO | S_IXUSR);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  const Descriptor watched(ends[0]);
  lifeline_ = Descriptor(ends[1]);
  janitor_ = ::fork();
  if (janitor_ < 0) fail_errno("cannot start a process");
  if (janitor_ > 0) return;
  lifeline_ = {};
  tidy_up_after_parent(path, watched);
}

SocketFile::~SocketFile() {
  lifeline_ = {};
  ::waitpid(janitor_, nullptr, 0);
}

}  // namespace rollcast::cli
