#include "base/program.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <thread>

#include "base/descriptor.h"
#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"

namespace rollcast {
namespace {

using Clock = std::chrono::steady_clock;

// Unlike fork, this neither copies a trainer's page tables nor runs its libraries' fork handlers.
pid_t spawn(std::vector<std::string>& command, const Descriptor& output) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, words[0], &actions, nullptr, words.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_errno(fmt::format("cannot run {} from the PATH", command[0]), error);
  return pid;
}

// Its wait status, or nothing if `give_up` says so first. A host that ignores SIGCHLD loses the
// status, which then counts as success.
template <typename GiveUp>
std::optional<int> await_exit(pid_t pid, GiveUp give_up) {
  int status = 0;
  while (::waitpid(pid, &status, WNOHANG) == 0) {
    if (give_up()) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status;
}

}  // namespace

std::string output_of(std::vector<std::string> command, std::chrono::milliseconds patience) {
  // A pipe's end would never come if another thread forked while it was open.
  const Descriptor output(::memfd_create("rollcast-output", MFD_CLOEXEC));
  if (!output) fail_errno("cannot make a file in memory");
  const auto written = [&] { return static_cast<std::size_t>(::lseek(output.get(), 0, SEEK_CUR)); };
  const auto is_flooding = [&] { return written() > limits::kProgramOutputBytes; };
  const std::string name = quote(fmt::to_string(fmt::join(command, " ")));

  const pid_t pid = spawn(command, output);
  auto deadline = Clock::now() + patience;
  const auto status = await_exit(pid, [&] { return Clock::now() > deadline || is_flooding(); });
  if (!status) {
    ::kill(pid, SIGKILL);
    // One that is stuck in a driver cannot even die.
    deadline = Clock::now() + limits::kFarewell;
    await_exit(pid, [&] { return Clock::now() > deadline; });
  }
  if (is_flooding()) {
    fail(Code::limit_exceeded, "{} wrote more than {} bytes", name, limits::kProgramOutputBytes);
  }
  if (!status) fail(Code::timeout, "{} did not end within {} ms", name, patience.count());

  std::string text(written(), '\0');
  if (::pread(output.get(), text.data(), text.size(), 0) < 0) fail_errno("cannot read its output");
  if (*status != 0) fail(Code::unavailable, "{} failed, saying {}", name, quote(text));
  return text;
}

}  // namespace rollcast
