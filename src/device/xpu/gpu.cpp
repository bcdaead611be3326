#include "device/xpu/gpu.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/fail.h"

namespace rollcast::xpu {
namespace {

constexpr ze_device_properties_t kBlankProperties{.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
                                                  .type = ZE_DEVICE_TYPE_GPU};

// False if no driver has found a GPU.
bool start_level_zero() {
  const ze_result_t started = ze().zeInit(ZE_INIT_FLAG_GPU_ONLY);
  if (started != ZE_RESULT_ERROR_UNINITIALIZED) check(started, "start");
  return started == ZE_RESULT_SUCCESS;
}

std::vector<Gpu> seen_by_level_zero() {
  std::vector<Gpu> gpus;
  for (auto* driver : list("list its drivers", ze_driver_handle_t{}, ze().zeDriverGet)) {
    for (auto* device : list("list its devices", ze_device_handle_t{}, ze().zeDeviceGet, driver)) {
      gpus.push_back({driver, device, std::nullopt});
    }
  }
  return gpus;
}

std::vector<Gpu> seen_by(const SyclRuntime& sycl) {
  std::vector<Gpu> gpus;
  for (const SyclDevice& device : sycl_devices(sycl, SyclBackend::level_zero)) {
    gpus.push_back({static_cast<ze_driver_handle_t>(device.native_platform),
                    static_cast<ze_device_handle_t>(device.native), device});
  }
  return gpus;
}

enum class Sort : std::uint8_t { discrete, integrated, no_gpu };  // The best first.

// A device that does not answer keeps its number, and opening it says what is wrong.
Sort sort_of(const Gpu& gpu) {
  ze_device_properties_t properties = kBlankProperties;
  if (ze().zeDeviceGetProperties(gpu.device, &properties) != ZE_RESULT_SUCCESS)
    return Sort::discrete;
  if (properties.type != ZE_DEVICE_TYPE_GPU) return Sort::no_gpu;
  return (properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED) != 0 ? Sort::integrated
                                                                      : Sort::discrete;
}

// torch counts the discrete GPUs of the first driver that has any, or else the integrated ones.
std::vector<Gpu> counted_by_torch(const std::vector<Gpu>& all) {
  std::vector<Gpu> counted;
  Sort best = Sort::integrated;
  for (const Gpu& gpu : all) {
    const Sort sort = sort_of(gpu);
    if (sort < best) counted.clear();
    best = std::min(best, sort);
    if (sort == best && (counted.empty() || counted[0].driver == gpu.driver))
      counted.push_back(gpu);
  }
  return counted;
}

ze_context_handle_t own_context(ze_driver_handle_t driver) {
  static std::mutex mutex;
  // Never destroyed, since an abandoned thread may outlive `main`.
  static auto& contexts = *new std::map<ze_driver_handle_t, ze_context_handle_t>;
  const std::scoped_lock lock(mutex);
  ze_context_handle_t& context = contexts[driver];
  if (context == nullptr) {
    const ze_context_desc_t plain{.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    check(ze().zeContextCreate(driver, &plain, &context), "make a context");
  }
  return context;
}

}  // namespace

ze_device_properties_t Gpu::properties() const {
  ze_device_properties_t found = kBlankProperties;
  check(ze().zeDeviceGetProperties(device, &found), "identify it");
  return found;
}

Context Gpu::context() const {
  if (!sycl) return {own_context(driver), nullptr};
  auto [object, native] = sycl->default_context();
  return {static_cast<ze_context_handle_t>(native), std::move(object)};
}

std::string Gpu::foreign_sycl() const { return other_sycl_than(sycl ? sycl->runtime : nullptr); }

void Gpu::require_the_only_context(std::string_view purpose) const {
  if (const std::string file = foreign_sycl(); !file.empty()) {
    fail(Code::unsupported,
         "cannot {}: this process has {}, and the device was not opened in its context; load one "
         "SYCL runtime, of oneAPI 2025 or 2026, before opening the device (import torch first)",
         purpose, file);
  }
}

std::vector<Gpu> list_gpus(const SyclRuntime* sycl) {
  // SYCL goes first, since it sets variables that Level Zero reads only when it starts.
  const std::vector<Gpu> admitted = sycl ? seen_by(*sycl) : std::vector<Gpu>();
  if (!start_level_zero()) return {};
  if (!admitted.empty()) return counted_by_torch(admitted);
  std::vector<Gpu> gpus = counted_by_torch(seen_by_level_zero());
  if (sycl != nullptr && !gpus.empty()) {
    fail(Code::unavailable,
         "Level Zero has {} GPUs, but SYCL shows none; see ONEAPI_DEVICE_SELECTOR and sycl-ls",
         gpus.size());
  }
  return gpus;
}

}  // namespace rollcast::xpu
