// Stands in for libsycl.so. It has a processor under OpenCL, and the GPUs under Level Zero.
#include "xpu/sycl.h"

#include <bit>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "simulator/state.h"

namespace sim = rollcast::simulator;

namespace {

_ze_device_handle_t processor{0};

ze_driver_handle_t driver() {
  std::uint32_t count = 1;
  ze_driver_handle_t found = nullptr;
  if (zeInit(ZE_INIT_FLAG_GPU_ONLY) == ZE_RESULT_SUCCESS) zeDriverGet(&count, &found);
  return found;
}

// Of ONEAPI_DEVICE_SELECTOR it knows "level_zero:1,3". Any other value admits no GPU.
std::vector<ze_device_handle_t> admitted_gpus() {
  std::uint32_t count = sim::kDevices;
  std::vector<ze_device_handle_t> all(count);
  all.resize(zeDeviceGet(driver(), &count, all.data()) == ZE_RESULT_SUCCESS ? count : 0);
  const char* selector = std::getenv("ONEAPI_DEVICE_SELECTOR");  // NOLINT(concurrency-mt-unsafe)
  if (selector == nullptr) return all;
  std::istringstream in(selector);
  std::string backend;
  std::getline(in, backend, ':');
  std::vector<ze_device_handle_t> admitted;
  for (std::size_t index = 0; backend == "level_zero" && in >> index; in.ignore()) {
    admitted.push_back(all.at(index));
  }
  return admitted;
}

sycl::device wrap(ze_device_handle_t device) {
#if SYCL_RELEASE == 8
  return {{device, [](ze_device_handle_t) {}}};
#else
  return {device};
#endif
}

}  // namespace

// NOLINTBEGIN(*-convert-member-functions-to-static,*-make-member-function-const)
namespace sycl {

std::vector<platform> platform::get_platforms() {
  std::vector<platform> all = {{std::make_shared<backend>(backend::opencl)}};
  if (!admitted_gpus().empty())
    all.push_back({std::make_shared<backend>(backend::ext_oneapi_level_zero)});
  return all;
}

backend platform::get_backend() const { return *impl; }

std::vector<device> platform::get_devices(info::device_type type) const {
  if (type != info::device_type::all) return {};
  if (*impl == backend::opencl) return {wrap(&processor)};
  std::vector<device> devices;
  for (ze_device_handle_t gpu : admitted_gpus()) devices.push_back(wrap(gpu));
  return devices;
}

context platform::ext_oneapi_get_default_context() const {
  static ze_context_handle_t shared = nullptr;
  const sim::Locked lock;
  const ze_context_desc_t plain{.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
  if (shared == nullptr) zeContextCreate(driver(), &plain, &shared);
  return {std::make_shared<ze_context_handle_t>(shared)};
}

std::uintptr_t platform::getNative() const { return std::bit_cast<std::uintptr_t>(driver()); }
std::uintptr_t device::getNative() const { return std::bit_cast<std::uintptr_t>(&*impl); }
std::uintptr_t context::getNative() const { return std::bit_cast<std::uintptr_t>(*impl); }

queue::queue(const context& in, const device& on, const property_list& properties)
    : impl(new State{*in.impl, properties.flags == 1 << 3 && properties.values.empty(),
                     sim::Queue(on.impl->physical)}) {}

bool queue::is_in_order() const { return impl->is_in_order; }

void queue::wait_proxy(const detail::code_location& /*where*/) {
  if (!impl->work.wait()) throw std::runtime_error("a simulated failure");
}

}  // namespace sycl
// NOLINTEND(*-convert-member-functions-to-static,*-make-member-function-const)
