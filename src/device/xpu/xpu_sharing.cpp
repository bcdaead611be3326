#include "device/xpu/xpu_sharing.h"

#include <fcntl.h>

#include "base/fail.h"
#include "device/xpu/allocation.h"

namespace rollcast::xpu {
namespace {

// The driver calls a lack of descriptors a lack of memory, which smaller buffers would not cure.
void check_sharing(ze_result_t result, std::string_view action) {
  try {
    check(result, action);
  } catch (const Error& error) {
    throw Error(Code::unavailable, error.what());
  }
}

// The driver's own descriptor is closed when the memory is freed, so this gives a duplicate.
Descriptor export_dma_buf(const Context& context, const std::byte* memory) {
  ze_external_memory_export_fd_t exported{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD, nullptr,
                                          ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF, -1};
  ze_memory_allocation_properties_t properties{ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
                                               &exported};
  check_sharing(ze().zeMemGetAllocProperties(context.handle, memory, &properties, nullptr),
                "export memory");
  Descriptor descriptor(::fcntl(exported.fd, F_DUPFD_CLOEXEC, 0));
  if (!descriptor) fail(Code::unavailable, "cannot pass on Level Zero's dma-buf descriptor");
  return descriptor;
}

}  // namespace

ExportedMemory XpuSharing::allocate_for(std::int64_t /*importer*/, std::size_t bytes) {
  gpu_.require_the_only_context("hand out device memory");
  Buffer buffer = allocate(gpu_, bytes, Audience::others);
  Descriptor descriptor = export_dma_buf(gpu_.context(), buffer.get());
  return {std::move(buffer), {{}, std::move(descriptor)}};
}

Buffer XpuSharing::open(const MemoryTicket& ticket, std::size_t bytes) {
  gpu_.require_the_only_context("hand out device memory");
  if (!ticket.descriptor) fail(Code::unavailable, "XPU memory came without its descriptor");
  // The driver takes its own reference to the memory, and leaves the descriptor to the ticket.
  const ze_external_memory_import_fd_t dma_buf{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, nullptr,
                                               ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
                                               ticket.descriptor.get()};
  const Context context = gpu_.context();
  void* address = nullptr;
  check_sharing(allocate_with(gpu_, &dma_buf, bytes, &address), "import another process's memory");
  return {static_cast<std::byte*>(address),
          [context](std::byte* memory) { ze().zeMemFree(context.handle, memory); }};
}

}  // namespace rollcast::xpu
