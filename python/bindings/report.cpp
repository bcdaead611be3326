#include "report.h"

#include <nanobind/stl/string.h>

namespace rollcast::python {

nb::dict as_dict(const UpdateReport& report) {
  nb::dict phases;
  for (std::size_t i = 0; i < kPhaseCount; ++i) {
    phases[std::string(name_of(static_cast<Phase>(i))).c_str()] = report.phases[i].count();
  }
  nb::dict fields;
  fields["tensors"] = report.tensors;
  fields["bytes"] = report.bytes;
  fields["network_bytes"] = report.network_bytes;
  fields["saved_bytes"] = report.saved_bytes;
  fields["transport"] = report.transport;
  fields["delivery"] = report.delivery;
  fields["stages"] = report.stages;
  fields["seconds"] = report.total.count();
  fields["pause_seconds"] = report.paused.count();
  fields["phase_seconds"] = phases;
  return fields;
}

}  // namespace rollcast::python
