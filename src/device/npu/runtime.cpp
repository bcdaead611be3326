#include "device/npu/runtime.h"

#include <future>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"

namespace rollcast::npu {
namespace {

void on_a_new_thread(const std::function<void()>& calls) {
  std::async(std::launch::async, std::cref(calls)).get();
}

}  // namespace

Runtime::Runtime() {
  const SharedLibrary library("libascendcl.so", "the Ascend runtime (CANN 8.3 or later)");
  ROLLCAST_ACL_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  if (library.find("aclrtHostRegisterV2") != nullptr) {
    ROLLCAST_ACL_PINNING_FUNCTIONS(ROLLCAST_LOAD_FUNCTION)
  }
}

const Runtime& acl() {
  static const Runtime loaded;
  return loaded;
}

std::string recent_error() {
  const char* text = acl().aclGetRecentErrMsg();
  return text != nullptr ? printable(text, limits::kNameBytes) : "no reason is given";
}

void check(aclError result, std::string_view action) {
  if (result == ACL_SUCCESS) return;
  fail(result == ACL_ERROR_RT_MEMORY_ALLOCATION ? Code::out_of_memory : Code::unavailable,
       "the Ascend runtime cannot {}: {} (error {})", action, recent_error(), result);
}

Context::Context(int index) : index_(index) {
  on_a_new_thread([this] {
    // If torch has started it with settings of its own, this can fail in more ways than as a
    // repeat. So it counts only when the device does not open either.
    static const aclError started = acl().aclInit(nullptr);
    const aclError opened = acl().aclrtSetDevice(index_);
    if (opened != ACL_SUCCESS && started != ACL_ERROR_REPEAT_INITIALIZE) check(started, "start");
    check(opened, "open it");
    check(acl().aclrtGetCurrentContext(&handle_), "find its context");
  });
}

void Context::run(const std::function<void()>& calls) const {
  on_a_new_thread([&] {
    check(acl().aclrtSetCurrentContext(handle_), "enter its context");
    calls();
  });
}

void Context::try_run(const std::function<void()>& calls) const noexcept {
  try {
    run(calls);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a destructor has nobody to tell.
  }
}

std::int32_t Context::host_pid() const {
  std::int32_t pid = 0;
  run([&] { check(acl().aclrtDeviceGetBareTgid(&pid), "identify this process"); });
  return pid;
}

OwnedStream::OwnedStream(Context context) : context_(context) {
  context_.run([this] { check(acl().aclrtCreateStream(&stream_), "make a stream"); });
}

OwnedStream::~OwnedStream() {
  context_.try_run([this] {
    acl().aclrtSynchronizeStream(stream_);
    acl().aclrtDestroyStream(stream_);
  });
}

}  // namespace rollcast::npu
