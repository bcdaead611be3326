#include "device/xpu/allocation.h"

#include "base/fail.h"

namespace rollcast::xpu {
namespace {

// Unlike cuMemFree, zeMemFree does not wait, and the engine's kernels may still be reading.
bool free_when_idle(ze_context_handle_t context, void* memory) {
  const ze_memory_free_ext_desc_t blocking{ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, nullptr,
                                           ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE};
  return ze().zeMemFreeExt(context, &blocking, memory) == ZE_RESULT_SUCCESS;
}

}  // namespace

ze_result_t allocate_with(const Gpu& gpu, const void* extension, std::size_t bytes,
                          void** address) {
  // Otherwise many devices stop at 4 GiB.
  const ze_relaxed_allocation_limits_exp_desc_t any_size{
      ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC, extension,
      ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
  const ze_device_mem_alloc_desc_t wanted{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, &any_size, 0, 0};
  constexpr std::size_t kAlignment = 512;  // As torch's own allocator gives.
  return ze().zeMemAllocDevice(gpu.context().handle, &wanted, std::max<std::size_t>(bytes, 1),
                               kAlignment, gpu.device, address);
}

Buffer allocate(const Gpu& gpu, std::size_t bytes, Audience audience) {
  const bool is_shared = audience == Audience::others;
  // Otherwise the driver may carve it from a pool, and export the whole of that.
  const ze_external_memory_export_desc_t exportable{ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
                                                    nullptr, ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
  const Context context = gpu.context();
  const std::string action = fmt::format("allocate {} bytes", bytes);
  void* address = nullptr;
  check(allocate_with(gpu, is_shared ? &exportable : nullptr, bytes, &address), action);
  Buffer buffer(static_cast<std::byte*>(address), [context](std::byte* memory) {
    if (!free_when_idle(context.handle, memory)) ze().zeMemFree(context.handle, memory);
  });
  // The driver finds the pages only on first use, which is too late to learn that there are none.
  const std::size_t size = std::max<std::size_t>(bytes, 1);
  check(ze().zeContextMakeMemoryResident(context.handle, gpu.device, address, size), action);
  return buffer;
}

}  // namespace rollcast::xpu
