// The host's processors and memory, as a Device.
#include <sys/mman.h>
#include <sys/utsname.h>

#include <vector>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/fail.h"
#include "base/free_memory.h"
#include "device/kind.h"

namespace rollcast {
namespace {

class CpuStream final : public Stream {
 public:
  void copy(Direction /*direction*/, std::span<const Transfer> transfers) override {
    std::vector<Copy> copies;
    copies.reserve(transfers.size());
    for (const auto& [to, from] : transfers) copies.push_back({to, from});
    copy_in_parallel(copies);
  }

  void wait() override {}
};

utsname this_host() {
  utsname host{};
  if (::uname(&host) != 0) fail_errno("cannot read the host's name");
  return host;
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int local_rank) : local_rank_(local_rank) {}

  DeviceKind kind() const override { return DeviceKind::cpu; }

  int index() const override { return local_rank_; }

  std::string key() const override {
    return fmt::format("CPU-{}-{}", this_host().nodename, local_rank_);
  }

  std::string model() const override { return this_host().machine; }

  std::size_t free_bytes() override { return free_memory_bytes(); }

  Buffer allocate(std::size_t bytes) override {
    auto mapping =
        std::make_shared<Mapping>(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    std::byte* start = mapping->bytes().data();
    ::madvise(start, bytes, MADV_HUGEPAGE);  // Only a hint.
    return {start, [mapping](std::byte*) mutable { mapping.reset(); }};
  }

  std::unique_ptr<Stream> new_stream() override { return std::make_unique<CpuStream>(); }

 private:
  int local_rank_;
};

}  // namespace

std::shared_ptr<Device> open_cpu_device(int local_rank) {
  return std::make_shared<CpuDevice>(local_rank);
}

}  // namespace rollcast
