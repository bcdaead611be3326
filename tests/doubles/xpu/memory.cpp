// Stands in for libze_loader.so.1: its allocations, exports and pins.
#include <unistd.h>

#include <bit>
#include <map>

#include "simulator/engine.h"
#include "simulator/state.h"
#include "xpu/machine.h"

namespace sim = rollcast::simulator;
using namespace rollcast::xpu_double;
using sim::Fault;

namespace {

struct Allocation {
  ze_context_handle_t context;
  bool is_exportable = false;
  int exported_as = -1;
};

// Guarded by the simulator's lock, which survives a fork.
std::map<const void*, Allocation>& allocations() {
  static auto& all = *new std::map<const void*, Allocation>;
  return all;
}

Allocation* find(ze_context_handle_t context, const void* start) {
  const auto found = allocations().find(start);
  const bool is_known = found != allocations().end() && found->second.context == context;
  return rule(is_known, "a pointer that starts no allocation of that context") ? &found->second
                                                                               : nullptr;
}

ze_result_t release(ze_context_handle_t context, void* start) {
  const sim::Locked lock;
  const Allocation* allocation = find(context, start);
  if (allocation == nullptr) return status(false);
  if (allocation->exported_as >= 0) {
    rule(::close(allocation->exported_as) == 0, "closing a descriptor that is the driver's");
  }
  allocations().erase(start);
  return status(sim::release(start));
}

// Null if the chain lacks it. Every extension starts as ze_context_desc_t does.
template <typename Extension = ze_context_desc_t>
const Extension* find_extension(ze_structure_type_t type, const void* chain) {
  while (chain != nullptr && static_cast<const ze_context_desc_t*>(chain)->stype != type) {
    chain = static_cast<const ze_context_desc_t*>(chain)->pNext;
  }
  return static_cast<const Extension*>(chain);
}

std::uint32_t flags_of(ze_structure_type_t type, const void* chain) {
  const auto* extension = find_extension(type, chain);
  return extension != nullptr ? extension->flags : 0;
}

// The descriptor stays the caller's.
void* import_dma_buf(int device, const ze_external_memory_import_fd_t& imported) {
  if (imported.flags != ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF || sim::strikes(Fault::open, device)) {
    return nullptr;
  }
  return sim::import_memory(device, imported.fd);
}

// The descriptor stays the driver's.
ze_result_t export_dma_buf(ze_context_handle_t context, const void* address,
                           ze_external_memory_export_fd_t& exported) {
  const sim::Locked lock;
  Allocation* allocation = find(context, address);
  if (allocation == nullptr || !rule(allocation->is_exportable, "exporting part of a pool") ||
      exported.stype != ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD ||
      exported.flags != ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF) {
    return status(false);
  }
  // The real one gives this result too when the kernel will not export.
  if (sim::strikes(Fault::share, sim::device_at(address, 1))) {
    return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  }
  if (allocation->exported_as < 0) allocation->exported_as = sim::export_memory(address);
  exported.fd = allocation->exported_as;
  return ZE_RESULT_SUCCESS;
}

// A range within a pin succeeds, and is not counted.
ze_result_t pin(ze_driver_handle_t /*driver*/, void* host, std::size_t bytes) {
  // A pin is no one device's, so a fault strikes it whichever device that was meant for.
  const sim::Locked machine;
  const auto fault = std::ranges::find(machine->injections, Fault::pin, &sim::Injection::fault);
  if (fault != machine->injections.end() && sim::strikes(Fault::pin, fault->device)) {
    return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  }
  return status(sim::is_pinned(host, bytes) || sim::pin(host, bytes),
                ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
}

ze_result_t unpin(ze_driver_handle_t /*driver*/, void* host) { return status(sim::unpin(host)); }

ze_result_t find_pin(ze_driver_handle_t /*driver*/, void* host, void** /*base*/) {
  return status(sim::is_pinned(host, 1));
}

}  // namespace

ze_context_handle_t rollcast::xpu_double::context_of(const void* address) {
  const sim::Locked lock;
  if (sim::device_at(address, 1) < 0) return nullptr;
  return std::prev(allocations().upper_bound(address))->second.context;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ze_result_t zeMemAllocDevice(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* wanted,
                             std::size_t bytes, std::size_t alignment, ze_device_handle_t device,
                             void** address) {
  if (wanted->stype != ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC || std::popcount(alignment) > 1)
    return status(false);
  const bool is_relaxed = flags_of(ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
                                   wanted->pNext) == ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
  if (bytes == 0 || bytes > sim::settings().memory_bytes / (is_relaxed ? 1 : 4))
    return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
  const sim::Locked lock;
  if (const auto* imported = find_extension<ze_external_memory_import_fd_t>(
          ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD, wanted->pNext)) {
    *address = import_dma_buf(device->physical, *imported);
    if (*address != nullptr) allocations()[*address] = {context};
    return status(*address != nullptr);
  }
  *address = sim::allocate(device->physical, bytes);
  if (*address == nullptr) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
  const std::uint32_t exports =
      flags_of(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC, wanted->pNext);
  allocations()[*address] = {context, exports == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF};
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextMakeMemoryResident(ze_context_handle_t context, ze_device_handle_t device,
                                        void* address, std::size_t bytes) {
  return status(context_of(address) == context &&
                sim::device_at(address, bytes) == device->physical);
}

ze_result_t zeMemGetAllocProperties(ze_context_handle_t context, const void* address,
                                    ze_memory_allocation_properties_t* properties,
                                    ze_device_handle_t* /*device*/) {
  properties->type =
      context_of(address) == context ? ZE_MEMORY_TYPE_DEVICE : ZE_MEMORY_TYPE_UNKNOWN;
  if (properties->stype != ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES) return status(false);
  auto* exported = static_cast<ze_external_memory_export_fd_t*>(properties->pNext);
  return exported != nullptr ? export_dma_buf(context, address, *exported) : ZE_RESULT_SUCCESS;
}

ze_result_t zeMemFree(ze_context_handle_t context, void* address) {
  return release(context, address);
}

ze_result_t zeMemFreeExt(ze_context_handle_t context, const ze_memory_free_ext_desc_t* how,
                         void* address) {
  rule(how->stype == ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC &&
           how->freePolicy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE,
       "a free that does not wait for the engine's kernels");
  sim::finish_kernels(sim::device_at(address, 1));
  return release(context, address);
}

ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t /*driver*/, const char* name,
                                                void** function) {
  const std::map<std::string_view, void*> extensions = {
      {"zexDriverImportExternalPointer", reinterpret_cast<void*>(pin)},
      {"zexDriverReleaseImportedPointer", reinterpret_cast<void*>(unpin)},
      {"zexDriverGetHostPointerBaseAddress", reinterpret_cast<void*>(find_pin)}};
  if (machine_has("no-pinning") || !extensions.contains(name)) return status(false);
  *function = extensions.at(name);
  return ZE_RESULT_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
