// The part of NCCL's interface that Rollcast uses. As in abi.h, the tests hold it against NVIDIA's.
#pragma once

#include <cstddef>

#include "device/cuda/abi.h"

#ifdef ROLLCAST_VENDOR_HEADERS
#include <nccl.h>
#else
// NOLINTBEGIN: the names and the layout are the vendor's.
extern "C" {
enum ncclResult_t : int {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclInProgress = 7,
};
enum ncclDataType_t : int { ncclUint8 = 1 };
using ncclComm_t = struct ncclComm*;
struct ncclUniqueId {
  char internal[128];
};
// As in 2.14. Later releases append fields, and give those their defaults by `version`.
struct ncclConfig_t {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

const char* ncclGetErrorString(ncclResult_t);
const char* ncclGetLastError(ncclComm_t);
ncclResult_t ncclGetUniqueId(ncclUniqueId*);
ncclResult_t ncclCommInitRankConfig(ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*);
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t*);
ncclResult_t ncclCommAbort(ncclComm_t);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclBroadcast(const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t,
                           CUstream);
}
// NOLINTEND
#endif

static_assert(sizeof(ncclUniqueId) == 128 && offsetof(ncclConfig_t, blocking) == 16);
