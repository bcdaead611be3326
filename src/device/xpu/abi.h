// The part of Level Zero's interface that Rollcast uses, so that it builds with no oneAPI.
// The tests also compile this folder, and its double, against Intel's own headers.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN: the names and the layout are the vendor's.
#ifdef ROLLCAST_VENDOR_HEADERS
#include <level_zero/ze_api.h>
#include <level_zero/zes_api.h>
#else
extern "C" {
enum ze_result_t : unsigned {
  ZE_RESULT_SUCCESS = 0,
  ZE_RESULT_ERROR_DEVICE_LOST = 0x70000001,
  ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x70000002,
  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003,
  ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000,
  ZE_RESULT_ERROR_UNINITIALIZED = 0x78000001,
  ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x78000003,
  ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x78000004,
  ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x78000009,
  ZE_RESULT_ERROR_OVERLAPPING_REGIONS = 0x7800001a,
};
enum ze_structure_type_t : unsigned {
  ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES = 0x3,
  ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6,
  ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7,
  ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
  ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
  ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
  ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES = 0x17,
  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC = 0x18,
  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD = 0x19,
  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD = 0x1a,
  ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC = 0x1000a,
  ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC = 0x20001,
};
enum zes_structure_type_t : unsigned {
  ZES_STRUCTURE_TYPE_MEM_PROPERTIES = 0xb,
  ZES_STRUCTURE_TYPE_MEM_STATE = 0x1e,
};
enum ze_device_type_t : unsigned { ZE_DEVICE_TYPE_GPU = 1 };
enum ze_command_queue_mode_t : unsigned { ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2 };
enum ze_memory_type_t : unsigned { ZE_MEMORY_TYPE_UNKNOWN = 0, ZE_MEMORY_TYPE_DEVICE = 2 };
enum zes_mem_loc_t : unsigned { ZES_MEM_LOC_SYSTEM = 0, ZES_MEM_LOC_DEVICE = 1 };
enum : unsigned {
  ZE_INIT_FLAG_GPU_ONLY = 1,
  ZE_DEVICE_PROPERTY_FLAG_INTEGRATED = 1,
  ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
  ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2,
  ZE_COMMAND_QUEUE_FLAG_IN_ORDER = 2,
  ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1,
  ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF = 2,
  ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE = 1,
};

using ze_driver_handle_t = struct _ze_driver_handle_t*;
using ze_device_handle_t = struct _ze_device_handle_t*;
using ze_context_handle_t = struct _ze_context_handle_t*;
using ze_command_list_handle_t = struct _ze_command_list_handle_t*;
using ze_event_handle_t = struct _ze_event_handle_t*;
using zes_mem_handle_t = struct _zes_mem_handle_t*;

struct ze_device_uuid_t {
  uint8_t id[16];
};
struct zes_uuid_t {
  uint8_t id[16];
};
struct ze_device_properties_t {
  ze_structure_type_t stype;
  void* pNext;
  ze_device_type_t type;
  uint32_t vendorId, deviceId, flags, subdeviceId, coreClockRate;
  uint64_t maxMemAllocSize;
  uint32_t unused[12];
  ze_device_uuid_t uuid;
  char name[256];
};
struct ze_device_memory_properties_t {
  ze_structure_type_t stype;
  void* pNext;
  uint32_t flags, maxClockRate, maxBusWidth;
  uint64_t totalSize;
  char name[256];
};
struct ze_command_queue_group_properties_t {
  ze_structure_type_t stype;
  void* pNext;
  uint32_t flags;
  size_t maxMemoryFillPatternSize;
  uint32_t numQueues;
};
struct ze_context_desc_t {
  ze_structure_type_t stype;
  const void* pNext;
  uint32_t flags;
};
struct ze_command_queue_desc_t {
  ze_structure_type_t stype;
  const void* pNext;
  uint32_t ordinal, index, flags;
  ze_command_queue_mode_t mode;
  unsigned priority;
};
struct ze_device_mem_alloc_desc_t {
  ze_structure_type_t stype;
  const void* pNext;
  uint32_t flags, ordinal;
};
using ze_relaxed_allocation_limits_exp_desc_t = ze_context_desc_t;
using ze_external_memory_export_desc_t = ze_context_desc_t;
struct ze_external_memory_import_fd_t {
  ze_structure_type_t stype;
  const void* pNext;
  uint32_t flags;
  int fd;
};
using ze_external_memory_export_fd_t = ze_external_memory_import_fd_t;
struct ze_memory_free_ext_desc_t {
  ze_structure_type_t stype;
  const void* pNext;
  uint32_t freePolicy;
};
struct ze_memory_allocation_properties_t {
  ze_structure_type_t stype;
  void* pNext;
  ze_memory_type_t type;
  uint64_t id, pageSize;
};
struct zes_mem_properties_t {
  zes_structure_type_t stype;
  void* pNext;
  unsigned type;
  uint8_t onSubdevice;
  uint32_t subdeviceId;
  zes_mem_loc_t location;
  uint64_t physicalSize;
  int32_t busWidth, numChannels;
};
struct zes_mem_state_t {
  zes_structure_type_t stype;
  const void* pNext;
  unsigned health;
  uint64_t free, size;
};

ze_result_t zeInit(uint32_t);
ze_result_t zeDriverGet(uint32_t*, ze_driver_handle_t*);
ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t, const char*, void**);
ze_result_t zeDeviceGet(ze_driver_handle_t, uint32_t*, ze_device_handle_t*);
ze_result_t zeDeviceGetProperties(ze_device_handle_t, ze_device_properties_t*);
ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t, uint32_t*,
                                        ze_device_memory_properties_t*);
ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t, uint32_t*,
                                                   ze_command_queue_group_properties_t*);
ze_result_t zeContextCreate(ze_driver_handle_t, const ze_context_desc_t*, ze_context_handle_t*);
ze_result_t zeContextMakeMemoryResident(ze_context_handle_t, ze_device_handle_t, void*, size_t);
ze_result_t zeMemAllocDevice(ze_context_handle_t, const ze_device_mem_alloc_desc_t*, size_t, size_t,
                             ze_device_handle_t, void**);
ze_result_t zeMemFree(ze_context_handle_t, void*);
ze_result_t zeMemFreeExt(ze_context_handle_t, const ze_memory_free_ext_desc_t*, void*);
ze_result_t zeMemGetAllocProperties(ze_context_handle_t, const void*,
                                    ze_memory_allocation_properties_t*, ze_device_handle_t*);
ze_result_t zeCommandListCreateImmediate(ze_context_handle_t, ze_device_handle_t,
                                         const ze_command_queue_desc_t*, ze_command_list_handle_t*);
ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t, void*, const void*, size_t,
                                          ze_event_handle_t, uint32_t, ze_event_handle_t*);
ze_result_t zeCommandListHostSynchronize(ze_command_list_handle_t, uint64_t);
ze_result_t zeCommandListDestroy(ze_command_list_handle_t);

ze_result_t zesInit(uint32_t);
ze_result_t zesDriverGet(uint32_t*, ze_driver_handle_t*);
ze_result_t zesDriverGetDeviceByUuidExp(ze_driver_handle_t, zes_uuid_t, ze_device_handle_t*,
                                        uint8_t*, uint32_t*);
ze_result_t zesDeviceEnumMemoryModules(ze_device_handle_t, uint32_t*, zes_mem_handle_t*);
ze_result_t zesMemoryGetProperties(zes_mem_handle_t, zes_mem_properties_t*);
ze_result_t zesMemoryGetState(zes_mem_handle_t, zes_mem_state_t*);
}
#endif

// Extensions of Intel's GPU driver, which Level Zero's headers lack.
extern "C" {
ze_result_t zexDriverImportExternalPointer(ze_driver_handle_t, void*, size_t);
ze_result_t zexDriverReleaseImportedPointer(ze_driver_handle_t, void*);
ze_result_t zexDriverGetHostPointerBaseAddress(ze_driver_handle_t, void*, void**);
}
// NOLINTEND

static_assert(sizeof(ze_device_properties_t) == 368 &&
              offsetof(ze_device_properties_t, uuid) == 96);
static_assert(sizeof(ze_device_memory_properties_t) == 296);
static_assert(offsetof(ze_external_memory_import_fd_t, fd) == 20 &&
              offsetof(ze_external_memory_export_fd_t, fd) == 20);
static_assert(sizeof(ze_command_queue_group_properties_t) == 40);
static_assert(sizeof(ze_memory_allocation_properties_t) == 40);
static_assert(sizeof(zes_mem_properties_t) == 48 && sizeof(zes_mem_state_t) == 40);
