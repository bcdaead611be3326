// An Intel GPU, through Level Zero, in the context that torch and oneCCL use.
#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "device/kind.h"
#include "device/xpu/allocation.h"
#include "device/xpu/ccl_collective.h"
#include "device/xpu/pinning.h"
#include "device/xpu/sysman.h"
#include "device/xpu/xpu_sharing.h"
#include "device/xpu/xpu_stream.h"

namespace rollcast::xpu {
namespace {

ze_device_properties_t identify(const Gpu& gpu) {
  const ze_device_properties_t properties = identifying([&] { return gpu.properties(); });
  if (std::ranges::all_of(properties.uuid.id, [](std::uint8_t byte) { return byte == 0; })) {
    fail(Code::invalid_argument, "Level Zero cannot identify it: the driver gives no uuid");
  }
  return properties;
}

class XpuDevice final : public Device {
 public:
  XpuDevice(int index, Gpu gpu) : index_(index), gpu_(std::move(gpu)) {}

  DeviceKind kind() const override { return DeviceKind::xpu; }
  int index() const override { return index_; }
  std::string key() const override { return gpu_key(std::as_bytes(std::span(identity_.uuid.id))); }

  std::string model() const override {
    return {identity_.name, ::strnlen(identity_.name, sizeof identity_.name)};
  }

  std::size_t free_bytes() override { return free_bytes_of(gpu_); }

  Buffer allocate(std::size_t bytes) override {
    return xpu::allocate(gpu_, bytes, Audience::only_us);
  }

  std::unique_ptr<Stream> new_stream() override { return std::make_unique<XpuStream>(gpu_); }

  // The driver has no read-only pin, and would find out that it cannot write only during a copy.
  Pin pin(std::span<const std::byte> host, bool writable) override {
    return writable ? pin_in_place(gpu_.driver, host) : Pin();
  }

  MemorySharing* sharing() override { return &sharing_; }

  Collective* collective() override {
    const std::scoped_lock lock(mutex_);
    if (!collective_) collective_ = std::make_unique<CclCollective>(gpu_);
    return collective_.get();
  }

 private:
  int index_;
  Gpu gpu_;
  ze_device_properties_t identity_ = identify(gpu_);
  XpuSharing sharing_{gpu_};
  std::mutex mutex_;
  std::unique_ptr<CclCollective> collective_;
};

std::vector<Gpu> visible_gpus() {
  ze();  // A machine without the driver has no reason to load SYCL.
  return list_gpus(find_sycl());
}

}  // namespace
}  // namespace rollcast::xpu

namespace rollcast {

int count_xpu_devices() { return static_cast<int>(xpu::visible_gpus().size()); }

std::shared_ptr<Device> open_xpu_device(int index) {
  const std::vector<xpu::Gpu> gpus = xpu::visible_gpus();
  if (std::cmp_greater_equal(index, gpus.size())) fail(Code::invalid_argument, "it has just gone");
  return std::make_shared<xpu::XpuDevice>(index, gpus[static_cast<std::size_t>(index)]);
}

}  // namespace rollcast
