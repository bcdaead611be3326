#include <CLI/CLI.hpp>

#include "cases.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace rollcast::bench;
  Settings settings;
  std::string name;
  CLI::App flags("Times weight updates, and prints JSON.");
  flags.add_option("case", name)->required()->check(CLI::IsMember({"local", "rank", "planning"}));
  flags.add_option("--layers", settings.layers, "28 makes 1.2 GB")->check(CLI::Range(1, 1000));
  flags.add_option("--vocabulary", settings.vocabulary)->check(CLI::Range(1, 1'000'000));
  flags.add_option("--rounds", settings.rounds)->check(CLI::Range(1, 1000));
  CLI11_PARSE(flags, argc, argv);
  const auto run = name == "local" ? run_local : run_rank;
  fmt::print("{}\n", rollcast::to_text((name == "planning" ? run_planning : run)(settings)));
  return 0;
}
