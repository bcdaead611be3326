// What the parts of the Ascend doubles share.
#pragma once

#include "device/npu/abi.h"
#include "simulator/simulator.h"

namespace rollcast::simulator::ascend {

// As in a container, the driver knows a process by another id than its own.
inline constexpr int kHostPidOffset = 5'000'000;

// That of the thread's context. Without one it is -1, and a violation.
int current_device();

// Null, and a violation, unless the stream is of the thread's context.
Queue* queue_of(aclrtStream stream);

bool is_exported(const void* memory);

inline aclError status(bool is_good, aclError otherwise = ACL_ERROR_RT_PARAM_INVALID) {
  return is_good ? aclError{ACL_SUCCESS} : otherwise;
}

template <typename Body>
aclError on_device(Body body) {
  const int device = current_device();
  return device >= 0 ? aclError{body(device)} : aclError{ACL_ERROR_RT_CONTEXT_NULL};
}

}  // namespace rollcast::simulator::ascend
