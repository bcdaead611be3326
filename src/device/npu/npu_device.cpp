// An Ascend NPU, through the runtime that torch_npu uses too, whichever of the two starts it.
#include <bit>
#include <mutex>
#include <optional>

#include "device/kind.h"
#include "device/npu/allocation.h"
#include "device/npu/hccl_collective.h"
#include "device/npu/npu_key.h"
#include "device/npu/npu_sharing.h"
#include "device/npu/pinning.h"

namespace rollcast::npu {
namespace {

aclrtMemcpyKind kind_of(Direction direction) {
  if (direction == Direction::within_device) return ACL_MEMCPY_DEVICE_TO_DEVICE;
  return direction == Direction::to_device ? ACL_MEMCPY_HOST_TO_DEVICE : ACL_MEMCPY_DEVICE_TO_HOST;
}

// A store's tensors do, but those of an adopted file, and a trainer's views, can start anywhere.
bool suits_an_asynchronous_copy(const std::byte* address) {
  return std::bit_cast<std::uintptr_t>(address) % 64 == 0;
}

class NpuStream final : public Stream {
 public:
  explicit NpuStream(Context context) : stream_(context) {}

  void copy(Direction direction, std::span<const Transfer> transfers) override {
    stream_.context().run([&] {
      for (const Transfer& transfer : transfers) {
        if (!transfer.from.empty()) check(start(kind_of(direction), transfer), "copy");
      }
    });
  }

  void wait() override {
    stream_.context().run([this] { finish_copies(); });
  }

 private:
  // With host memory that is not pinned, even the asynchronous call returns only when it is done.
  aclError start(aclrtMemcpyKind kind, const Transfer& transfer) {
    const auto& [to, from] = transfer;
    if (suits_an_asynchronous_copy(to) && suits_an_asynchronous_copy(from.data())) {
      return acl().aclrtMemcpyAsync(to, from.size(), from.data(), from.size(), kind, stream_.get());
    }
    // The synchronous call takes any address, but does not wait for the stream's earlier copies.
    finish_copies();
    return acl().aclrtMemcpy(to, from.size(), from.data(), from.size(), kind);
  }

  void finish_copies() { check(acl().aclrtSynchronizeStream(stream_.get()), "finish a copy"); }

  OwnedStream stream_;
};

class NpuDevice final : public Device {
 public:
  // The context comes first: npu-smi lists only processes that have one.
  explicit NpuDevice(int index) : context_(index), key_(key_of(context_)) {}

  DeviceKind kind() const override { return DeviceKind::npu; }
  int index() const override { return context_.index(); }
  std::string key() const override { return key_; }

  std::string model() const override {
    const char* name = nullptr;
    context_.run([&] { name = acl().aclrtGetSocName(); });
    return name != nullptr ? name : "Ascend";
  }

  std::size_t free_bytes() override {
    std::size_t free = 0;
    std::size_t total = 0;
    context_.run(
        [&] { check(acl().aclrtGetMemInfo(ACL_HBM_MEM, &free, &total), "tell its free memory"); });
    return free;
  }

  Buffer allocate(std::size_t bytes) override { return npu::allocate(context_, bytes); }

  std::unique_ptr<Stream> new_stream() override { return std::make_unique<NpuStream>(context_); }

  Pin pin(std::span<const std::byte> host, bool writable) override {
    return pin_in_place(context_, host, writable);
  }

  MemorySharing* sharing() override { return &sharing_; }

  Collective* collective() override {
    const std::scoped_lock lock(mutex_);
    return collective_ ? &*collective_ : &collective_.emplace(context_);
  }

 private:
  Context context_;
  std::string key_;
  NpuSharing sharing_{context_};
  std::mutex mutex_;
  std::optional<HcclCollective> collective_;
};

}  // namespace
}  // namespace rollcast::npu

namespace rollcast {

// This does not start the runtime, whose first starter chooses its settings for the whole process.
int count_npu_devices() {
  std::uint32_t count = 0;
  const aclError result = npu::acl().aclrtGetDeviceCount(&count);
  if (result == ACL_ERROR_RT_NO_DEVICE) return 0;
  npu::check(result, "count its devices");
  return static_cast<int>(count);
}

std::shared_ptr<Device> open_npu_device(int index) {
  return std::make_shared<npu::NpuDevice>(index);
}

}  // namespace rollcast
