#include "device/cpu/cpu_device.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#include <vector>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/fail.h"

namespace rollcast {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int local_rank) : local_rank_(local_rank) {}

  DeviceKind kind() const override { return DeviceKind::cpu; }

  std::string key() const override {
    utsname host{};
    if (::uname(&host) != 0) fail_errno("cannot read the host's name");
    return fmt::format("CPU-{}-{}", host.nodename, local_rank_);
  }

  Buffer allocate(std::size_t bytes) override {
    auto mapping =
        std::make_shared<Mapping>(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    std::byte* start = mapping->bytes().data();
    ::madvise(start, bytes, MADV_HUGEPAGE);  // Only a hint.
    return {start, [mapping](std::byte*) mutable { mapping.reset(); }};
  }

  void upload(std::span<const Upload> uploads) override {
    std::vector<Copy> copies;
    copies.reserve(uploads.size());
    for (const auto& [to, from] : uploads) copies.push_back({to, from});
    copy_in_parallel(copies);
  }

 private:
  int local_rank_;
};

}  // namespace

std::shared_ptr<Device> open_cpu_device(int local_rank) {
  return std::make_shared<CpuDevice>(local_rank);
}

}  // namespace rollcast
