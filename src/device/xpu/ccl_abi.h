// The part of oneCCL's C interface that Rollcast uses. As in abi.h, the tests hold it against
// Intel's.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef ROLLCAST_VENDOR_HEADERS
#include <oneapi/ccl.h>
#else
// NOLINTBEGIN: the names and the layout are the vendor's.
extern "C" {
enum onecclResult_t : unsigned {
  onecclSuccess = 0,
  onecclInvalidArgument = 4,
  onecclInvalidUsage = 5,
  onecclPluginException = 11,
  onecclNotImplemented = 12,
};
enum onecclDataType_t : unsigned { onecclUint8 = 1 };
using onecclComm_t = struct onecclComm*;
struct onecclUniqueId {
  char data[4096];
};

onecclResult_t onecclGetVersion(int*);
const char* onecclGetErrorString(onecclResult_t);
const char* onecclGetLastError(onecclComm_t);
onecclResult_t onecclGetUniqueId(onecclUniqueId*);
onecclResult_t onecclSetDevice(uint32_t);
onecclResult_t onecclCommInitRank(onecclComm_t*, size_t, onecclUniqueId, int);
onecclResult_t onecclCommDestroy(onecclComm_t);
// The last is a sycl::queue*.
onecclResult_t onecclBroadcast(const void*, void*, size_t, onecclDataType_t, int, onecclComm_t,
                               void*);
}
// NOLINTEND
#endif

static_assert(sizeof(onecclUniqueId) == 4096);
