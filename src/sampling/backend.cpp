// The one place that chooses a back end, for the library and the server alike.
#include "sampling/backend.h"

#include <array>

#include "base/fail.h"
#include "base/text.h"
#include "sampling/cpu/cpu_backend.h"
#include "sampling/gpu/gpu_backend.h"
#include "sampling/reference/reference_backend.h"

namespace rollcast {
namespace {

struct Entry {
  std::string_view name;
  std::string_view sglang_name;
  DeviceKind device;
  const sampling::Backend& (*open)();  // Throws if its kernels cannot be loaded.
};

// In the order of SamplingBackend.
constexpr std::array<Entry, 4> kBackends = {{
    {"reference", "pytorch", DeviceKind::cpu, sampling::reference_backend},
    {"cpu", "cpu", DeviceKind::cpu, sampling::cpu_backend},
    {"cuda", "flashinfer", DeviceKind::cuda, sampling::gpu::cuda_backend},
    {"intel_xpu", "intel_xpu", DeviceKind::xpu, sampling::gpu::sycl_backend},
}};

const Entry& entry_of(SamplingBackend backend) {
  return kBackends.at(static_cast<std::size_t>(backend));
}

SamplingBackend default_for(DeviceKind device) {
  if (device == DeviceKind::cuda) return SamplingBackend::cuda;
  if (device == DeviceKind::xpu) return SamplingBackend::intel_xpu;
  return SamplingBackend::cpu;
}

SamplingBackend backend_named(std::string_view name) {
  for (std::size_t i = 0; i < kBackends.size(); ++i) {
    if (name == kBackends[i].name || name == kBackends[i].sglang_name) {
      return static_cast<SamplingBackend>(i);
    }
  }
  fail(Code::invalid_argument,
       "unknown sampling backend {}; expected auto, cpu, reference (or pytorch), cuda (or "
       "flashinfer) or intel_xpu",
       quote(name));
}

void check_fit(SamplingBackend backend, DeviceKind device) {
  const Entry& entry = entry_of(backend);
  const bool is_emulated = backend == SamplingBackend::intel_xpu && sampling::gpu::is_sycl_on_cpu();
  if ((is_emulated ? DeviceKind::cpu : entry.device) != device) {
    fail(Code::invalid_argument, "the sampling backend '{}' runs on {}, not on the device '{}'",
         entry.name, name_of(entry.device), name_of(device));
  }
}

}  // namespace

std::string_view name_of(SamplingBackend backend) { return entry_of(backend).name; }

SamplingBackend choose_sampling_backend(std::string_view name, DeviceKind device) {
  const SamplingBackend backend = name == "auto" ? default_for(device) : backend_named(name);
  // An NPU has no kernel: its engine copies the logits to the host.
  const bool copied = device == DeviceKind::npu && entry_of(backend).device == DeviceKind::cpu;
  check_fit(backend, copied ? DeviceKind::cpu : device);
  entry_of(backend).open();
  return backend;
}

const sampling::Backend& sampling::backend_for(std::optional<SamplingBackend> choice,
                                               DeviceKind device) {
  const SamplingBackend backend = choice.value_or(default_for(device));
  check_fit(backend, device);
  return entry_of(backend).open();
}

}  // namespace rollcast
