// The Ascend runtime, loaded at run time, and a device's context in it. Thread-safe.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/shared_library.h"
#include "device/npu/abi.h"

namespace rollcast::npu {

// clang-format off
#define ROLLCAST_ACL_FUNCTIONS(X)                                                              \
  X(aclInit) X(aclGetRecentErrMsg) X(aclrtGetSocName) X(aclrtGetDeviceCount) X(aclrtSetDevice) \
  X(aclrtGetCurrentContext) X(aclrtSetCurrentContext) X(aclrtDeviceGetBareTgid)                \
  X(aclrtSynchronizeDeviceWithTimeout) X(aclrtGetMemInfo) X(aclrtMalloc) X(aclrtFree)          \
  X(aclrtCreateStream) X(aclrtDestroyStream) X(aclrtSynchronizeStream) X(aclrtMemcpyAsync)     \
  X(aclrtIpcMemGetExportKey) X(aclrtIpcMemSetImportPid) X(aclrtIpcMemImportByKey)              \
  X(aclrtIpcMemClose) X(aclrtMemcpy)
#define ROLLCAST_ACL_PINNING_FUNCTIONS(X) X(aclrtHostRegisterV2) X(aclrtHostUnregister)
// clang-format on

struct Runtime {
  Runtime();

  ROLLCAST_ACL_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)
  ROLLCAST_ACL_PINNING_FUNCTIONS(ROLLCAST_DECLARE_FUNCTION)  // Null in older releases.
};

// Throws if it is not installed.
const Runtime& acl();

// Why this thread's last call of ACL or HCCL failed.
std::string recent_error();

// Throws "the Ascend runtime cannot `action`: ..." unless `result` is success.
void check(aclError result, std::string_view action);

// A device's default context, which is also torch's. It stays until the process ends, since a reset
// could take the device from under torch.
//
// Calls into it run on a thread of their own. ACL cannot take a context from a thread again, and
// torch would mistake one that was left on the caller's for the user's choice of device.
class Context {
 public:
  explicit Context(int index);

  int index() const { return index_; }

  // Waits for `calls`, and passes on what they throw.
  void run(const std::function<void()>& calls) const;

  // For destructors, where the context may have ended with the process.
  void try_run(const std::function<void()>& calls) const noexcept;

  // This process's id as the driver knows it, which in a container is not its own.
  std::int32_t host_pid() const;

 private:
  int index_;
  aclrtContext handle_ = nullptr;
};

// Its destructor waits for its work.
class OwnedStream {
 public:
  explicit OwnedStream(Context context);
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream();

  const Context& context() const { return context_; }
  aclrtStream get() const { return stream_; }

 private:
  Context context_;
  aclrtStream stream_ = nullptr;
};

}  // namespace rollcast::npu
