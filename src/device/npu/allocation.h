// Memory on an NPU, and when it is safe to give it back. Thread-safe.
#pragma once

#include "device/npu/runtime.h"
#include "rollcast/device.h"

namespace rollcast::npu {

// It is freed by `release_when_idle`.
Buffer allocate(Context context, std::size_t bytes);

// Waits for the engine's kernels, which ACL does not do before it takes memory away, and then calls
// `release` in the context. During a graph capture ACL refuses to wait. Then this returns at once,
// and a thread tries again until the capture has ended.
void release_when_idle(Context context, std::function<aclError()> release) noexcept;

}  // namespace rollcast::npu
