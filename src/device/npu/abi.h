// The part of the Ascend runtime's interface (ACL) that Rollcast uses, so that it builds with no
// toolkit. Where Huawei's own headers are found, the tests compile this folder against them too.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef ROLLCAST_VENDOR_HEADERS
#include <acl/acl.h>
#else
// NOLINTBEGIN: the names and the layout are the vendor's.
extern "C" {
using aclError = int;
using aclrtContext = void*;
using aclrtStream = void*;

enum : aclError {
  ACL_SUCCESS = 0,
  ACL_ERROR_REPEAT_INITIALIZE = 100'002,
  ACL_ERROR_RT_PARAM_INVALID = 107'000,
  ACL_ERROR_RT_INVALID_DEVICEID = 107'001,
  ACL_ERROR_RT_CONTEXT_NULL = 107'002,
  ACL_ERROR_RT_STREAM_CONTEXT = 107'003,
  ACL_ERROR_RT_STREAM_CAPTURED = 107'027,
  ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT = 107'030,
  ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207'000,
  ACL_ERROR_RT_MEMORY_ALLOCATION = 207'001,
  ACL_ERROR_RT_NO_DEVICE = 207'004,
  ACL_ERROR_RT_DRV_INTERNAL_ERROR = 507'899,
};
enum : std::uint32_t {
  ACL_HOST_REG_READONLY = 0x8,
  ACL_HOST_REG_PINNED = 0x1000'0000,
  ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT = 0,
  ACL_RT_IPC_MEM_IMPORT_FLAG_DEFAULT = 0,
};
enum aclrtMemAttr : int { ACL_HBM_MEM = 1 };
enum aclrtMemMallocPolicy : int { ACL_MEM_MALLOC_HUGE_FIRST = 0 };
enum aclrtMemcpyKind : int {
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
};

aclError aclInit(const char*);
const char* aclGetRecentErrMsg();
const char* aclrtGetSocName();
aclError aclrtGetDeviceCount(std::uint32_t*);
aclError aclrtSetDevice(std::int32_t);
aclError aclrtGetCurrentContext(aclrtContext*);
aclError aclrtSetCurrentContext(aclrtContext);
aclError aclrtDeviceGetBareTgid(std::int32_t*);
aclError aclrtSynchronizeDeviceWithTimeout(std::int32_t);
aclError aclrtGetMemInfo(aclrtMemAttr, std::size_t*, std::size_t*);
aclError aclrtMalloc(void**, std::size_t, aclrtMemMallocPolicy);
aclError aclrtFree(void*);
aclError aclrtHostRegisterV2(void*, std::uint64_t, std::uint32_t);
aclError aclrtHostUnregister(void*);
aclError aclrtCreateStream(aclrtStream*);
aclError aclrtDestroyStream(aclrtStream);
aclError aclrtSynchronizeStream(aclrtStream);
aclError aclrtMemcpy(void*, std::size_t, const void*, std::size_t, aclrtMemcpyKind);
aclError aclrtMemcpyAsync(void*, std::size_t, const void*, std::size_t, aclrtMemcpyKind,
                          aclrtStream);
aclError aclrtIpcMemGetExportKey(void*, std::size_t, char*, std::size_t, std::uint64_t);
aclError aclrtIpcMemSetImportPid(const char*, std::int32_t*, std::size_t);
aclError aclrtIpcMemImportByKey(void**, const char*, std::uint64_t);
aclError aclrtIpcMemClose(const char*);
}
// NOLINTEND
#endif
