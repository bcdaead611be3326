// The parts of `rollcast._core`. They convert arguments, release the GIL, and call the library.
#pragma once

#include <nanobind/nanobind.h>

namespace rollcast::python {

namespace nb = nanobind;

void bind_deltas(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_pusher(nb::module_& module);
void bind_sampling(nb::module_& module);
void bind_server(nb::module_& module);
void bind_worker(nb::module_& module);

}  // namespace rollcast::python
