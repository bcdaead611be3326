#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace rollcast {

SharedLibrary::SharedLibrary(std::string file, const std::string& what)
    : file_(std::move(file)), handle_(::dlopen(file_.c_str(), RTLD_NOW)) {
  if (handle_ == nullptr) {
    fail(Code::unsupported, "{} is not installed: {}", what,
         ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
  }
}

void* SharedLibrary::find(const char* symbol) const { return ::dlsym(handle_, symbol); }

void* SharedLibrary::require(const char* symbol) const {
  void* found = find(symbol);
  if (found == nullptr) fail(Code::unsupported, "{} lacks {}; it is too old", file_, symbol);
  return found;
}

}  // namespace rollcast
