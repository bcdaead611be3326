#include "transport/ucx/library.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace rollcast::transport {
namespace {

constexpr const char* kFile = "libucp.so.0";

UcxLibrary load() {
  const bool was_loaded = ::dlopen(kFile, RTLD_NOW | RTLD_NOLOAD) != nullptr;
  void* handle = ::dlopen(kFile, RTLD_NOW);
  if (handle == nullptr) {
    fail(Code::unsupported, "UCX 1.12 or later is not installed: {}",
         ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
  }
  // Loading UCX takes over SIGHUP and the crash signals, which are the host program's.
  if (void* restore = ::dlsym(handle, "ucs_debug_disable_signals"); restore && !was_loaded) {
    reinterpret_cast<void (*)()>(restore)();
  }
  UcxLibrary library{};
#define ROLLCAST_LOAD(name) library.name = reinterpret_cast<decltype(&::name)>(symbol(#name));
  const auto symbol = [&](const char* name) {
    void* found = ::dlsym(handle, name);
    if (found == nullptr) fail(Code::unsupported, "{} lacks {}; it is too old", kFile, name);
    return found;
  };
  ROLLCAST_UCX_FUNCTIONS(ROLLCAST_LOAD)
#undef ROLLCAST_LOAD
  return library;
}

}  // namespace

const UcxLibrary& ucx() {
  static const UcxLibrary library = load();
  return library;
}

void check_ucx(ucs_status_t status, const char* action) {
  if (status != UCS_OK) {
    fail(Code::unavailable, "UCX cannot {}: {}", action, ucx().ucs_status_string(status));
  }
}

}  // namespace rollcast::transport
