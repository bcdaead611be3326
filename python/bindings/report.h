// What an update reports, as the fields of Python's report.
#pragma once

#include "bindings.h"
#include "rollcast/parameter_server.h"

namespace rollcast::python {

nb::dict as_dict(const UpdateReport& report);

}  // namespace rollcast::python
