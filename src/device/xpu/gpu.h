// Intel's GPUs as torch numbers them, and the context that their memory lives in. Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/xpu/driver.h"
#include "device/xpu/sycl_runtime.h"

namespace rollcast::xpu {

// A pointer is valid only in the context that made it. Whatever lives in one keeps a copy of this.
struct Context {
  ze_context_handle_t handle;
  SyclObject owner;
};

// It holds nothing on the device.
struct Gpu {
  ze_device_properties_t properties() const;

  // SYCL's default context, which is torch's and oneCCL's. Without SYCL, one of our own. It is made
  // on first use and lasts as long as the process, so every Device for this GPU has the same.
  Context context() const;

  // The file of a SYCL runtime in this process whose context is not ours. Else empty.
  std::string foreign_sycl() const;

  // Throws if there is one, since torch or oneCCL may then be using it.
  void require_the_only_context(std::string_view purpose) const;

  ze_driver_handle_t driver;
  ze_device_handle_t device;
  std::optional<SyclDevice> sycl;
};

// Asks `sycl`, or Level Zero if that is null.
std::vector<Gpu> list_gpus(const SyclRuntime* sycl);

}  // namespace rollcast::xpu
