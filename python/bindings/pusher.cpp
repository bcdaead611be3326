#include "rollcast/pusher.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "excursion.h"

namespace rollcast::python {
namespace {

// Each one's URL, daemons and devices.
using Engines =
    std::vector<std::tuple<std::string, std::vector<std::string>, std::vector<std::string>>>;

void construct(Native<Pusher>* self, const Engines& engines, const std::string& api_key,
               std::optional<int> workers, const std::string& device,
               const std::optional<std::string>& token) {
  std::vector<Endpoint> endpoints;
  for (const auto& [url, daemons, devices] : engines)
    endpoints.push_back({url, "", api_key, daemons, workers, devices});
  Job network = Job::alone();
  if (token) network.token = *token;
  new (self) Native<Pusher>(endpoints, device, network);
}

nb::dict push(Native<Pusher>& self, const std::optional<std::filesystem::path>& path,
              nb::handle batches, const std::string& version, bool partial, double timeout) {
  Excursion excursion;
  const PushReport report = excursion.run([&] {
    return self->push({path ? std::optional(Checkpoint::open(*path)) : std::nullopt,
                       excursion.tensors_of(batches)},
                      {.version = version,
                       .partial = partial,
                       .timeout = std::chrono::duration<double>(timeout),
                       .on_progress = excursion.progress()});
  });
  const nb::dict fields = as_dict(report);
  fields["weight_version"] = report.weight_version;
  return fields;
}

}  // namespace

void bind_pusher(nb::module_& module) {
  nb::class_<Native<Pusher>>(module, "Pusher")
      .def("__init__", construct, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("push", push, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def(
          "release", [](Native<Pusher>& self) { self->release(); },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace rollcast::python
