#include <memory>

#include "base/interrupt.h"
#include "cli/commands.h"
#include "cli/socket_file.h"
#include "push/control_api.h"
#include "push/daemon.h"

namespace rollcast::cli {
namespace {

struct Flags {
  std::string uds;
  std::string listen;
  std::string device = "auto";
};

void announce(const std::string& address) {
  fmt::print("Ready at {}\n", address);
  std::fflush(stdout);
}

void serve_routes(const Flags& flags) {
  const SocketFile file(flags.uds);
  const Interrupt interrupt;
  const Job job = Job::from_environment();
  CompatServer server(*open_device_of(job, flags.device), job);
  const ControlApi api(server, flags.uds);
  announce(quote(flags.uds));
  interrupt.wait();
}

void serve_pushers(const Flags& flags) {
  const Interrupt interrupt;
  const auto log = [](const std::string& line) {
    std::fputs((printable(line, limits::kErrorTextBytes) + "\n").c_str(), stderr);
  };
  const std::string place = flags.listen.empty() || flags.listen.starts_with(':')
                                ? "0.0.0.0" + flags.listen
                                : flags.listen;
  Daemon daemon(transport::HostPort::parse(place, kDaemonPort), flags.device, Job::alone(), log);
  announce(daemon.address());
  daemon.run([&] { return interrupt.has_come(); });
}

}  // namespace

void add_ps(CLI::App& program) {
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *program.add_subcommand("ps", "Run a parameter server as a daemon.");
  CLI::Option_group& mode = *command.add_option_group("Mode");
  const CLI::Option* uds = mode.add_option(
      "--uds", flags->uds, "Be one rank, with checkpoint-engine's HTTP routes on this Unix socket");
  mode.add_option(
          "--listen", flags->listen,
          fmt::format("Take pushes from other hosts for this host's engines, at [HOST][:PORT]; "
                      "by default 0.0.0.0:{}. Needs ROLLCAST_TOKEN",
                      kDaemonPort))
      ->expected(0, 1);
  mode.require_option(1);
  command.add_option("--device", flags->device,
                     "The kind of device that the engines run on: auto, cpu, cuda, xpu or npu");
  command.callback(
      [flags, uds] { uds->count() > 0 ? serve_routes(*flags) : serve_pushers(*flags); });
}

}  // namespace rollcast::cli
