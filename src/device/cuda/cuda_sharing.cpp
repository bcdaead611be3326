#include "device/cuda/cuda_sharing.h"

#include <fcntl.h>

#include "base/fail.h"

namespace rollcast::cuda {
namespace {

constexpr auto kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// Physical memory, and the addresses that it is mapped at.
class Region {
 public:
  // Takes over `handle`.
  Region(std::shared_ptr<Context> context, CUmemGenericAllocationHandle handle, std::size_t bytes)
      : context_(std::move(context)), handle_(handle), bytes_(bytes) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  ~Region() {
    const Current current(*context_, std::nothrow);
    if (is_mapped_) driver().cuMemUnmap(address_, bytes_);
    if (address_ != 0) driver().cuMemAddressFree(address_, bytes_);
    driver().cuMemRelease(handle_);
  }

  std::byte* map() {
    check(driver().cuMemAddressReserve(&address_, bytes_, 0, 0, 0), "reserve addresses");
    check(driver().cuMemMap(address_, bytes_, 0, handle_, 0), "map shared memory");
    is_mapped_ = true;
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, context_->device()},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(driver().cuMemSetAccess(address_, bytes_, &access, 1), "get access to shared memory");
    return pointer_to(address_);
  }

 private:
  std::shared_ptr<Context> context_;
  CUmemGenericAllocationHandle handle_;
  std::size_t bytes_;
  CUdeviceptr address_ = 0;
  bool is_mapped_ = false;
};

}  // namespace

CUmemAllocationProp CudaSharing::properties() const {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kByDescriptor;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, context_->device()};
  return properties;
}

std::size_t CudaSharing::in_whole_pages(std::size_t bytes) const {
  const CUmemAllocationProp wanted = properties();
  std::size_t page = 0;
  check(
      driver().cuMemGetAllocationGranularity(&page, &wanted, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
      "share memory");
  return std::max<std::size_t>((bytes + page - 1) / page, 1) * page;
}

ExportedMemory CudaSharing::allocate_for(std::int64_t /*importer*/, std::size_t bytes) {
  const Current current(*context_);
  const CUmemAllocationProp wanted = properties();
  const std::size_t size = in_whole_pages(bytes);
  CUmemGenericAllocationHandle handle = 0;
  check(driver().cuMemCreate(&handle, size, &wanted, 0), fmt::format("allocate {} bytes", size));
  auto region = std::make_shared<Region>(context_, handle, size);
  int fd = -1;
  check(driver().cuMemExportToShareableHandle(&fd, handle, kByDescriptor, 0), "export memory");
  Descriptor descriptor(fd);
  ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  // The engine's kernels may still read this when it is freed, and cuMemUnmap does not wait for
  // them. cuCtxSynchronize would, but it invalidates a graph capture on any thread, and the driver
  // cannot be asked whether there is one. cuMemFree waits too and spares the capture, so a page of
  // ordinary memory is freed first. It is allocated now, since there may be no room then.
  std::shared_ptr<void> fence = allocate(context_, in_whole_pages(1));
  auto free = [region, fence = std::move(fence)](std::byte*) mutable {
    fence.reset();
    region.reset();
  };
  return {{region->map(), std::move(free)}, {{}, std::move(descriptor)}};
}

Buffer CudaSharing::open(const MemoryTicket& ticket, std::size_t bytes) {
  const Current current(*context_);
  const std::size_t size = in_whole_pages(bytes);
  CUmemGenericAllocationHandle handle = 0;
  check(driver().cuMemImportFromShareableHandle(
            &handle, std::bit_cast<void*>(std::intptr_t{ticket.descriptor.get()}), kByDescriptor),
        "import another process's memory");
  auto region = std::make_shared<Region>(context_, handle, size);
  return {region->map(), [region](std::byte*) mutable { region.reset(); }};
}

}  // namespace rollcast::cuda
