#include <memory>

#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"
#include "cli/commands.h"

namespace rollcast::cli {
namespace {

void print_json(const std::vector<DeviceSurvey>& surveys) {
  Json all = Json::array();
  for (const auto& [kind, devices, problem] : surveys) {
    Json found = Json::array();
    for (const auto& [name, key, model] : devices) {
      found.push_back({{"name", name}, {"key", key}, {"model", model}});
    }
    all.push_back({{"kind", name_of(kind)},
                   {"devices", found},
                   {"problem", problem.empty() ? Json() : Json(problem)}});
  }
  fmt::print("{}\n", to_text(all));
}

void print_table(const std::vector<DeviceSurvey>& surveys) {
  for (const auto& [kind, devices, problem] : surveys) {
    for (const auto& [name, key, model] : devices) {
      fmt::print("{:8} {}  {}\n", name, printable(key, limits::kNameBytes),
                 printable(model, limits::kNameBytes));
    }
    if (problem.empty()) continue;
    fmt::print("{:8} unavailable: {}\n", name_of(kind),
               printable(problem, limits::kErrorTextBytes));
  }
}

}  // namespace

void add_devices(CLI::App& program) {
  const auto json = std::make_shared<bool>(false);
  CLI::App& command = *program.add_subcommand(
      "devices", "List the devices that this process sees, and why any kind is unavailable.");
  command.add_flag("--json", *json, "Print them as JSON");
  command.footer(
      R"(A line has a device's name, its key and its model. `rollcast update --worker-devices` takes the
name or the key.

Example:
  rollcast devices --json)");
  command.callback([json] { (*json ? print_json : print_table)(survey_devices()); });
}

}  // namespace rollcast::cli
