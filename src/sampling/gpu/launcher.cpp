#include "sampling/gpu/launcher.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace rollcast::sampling::gpu {

std::filesystem::path find_module(std::string_view name, std::string_view backend,
                                  std::string_view compiler) {
  static const char kAnchor = 0;
  Dl_info library{};
  ::dladdr(&kAnchor, &library);
  auto path = std::filesystem::path(library.dli_fname).replace_filename(name);
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    fail(Code::unsupported,
         "this build of Rollcast has no '{}' sampling backend; build it where {} is on the PATH",
         backend, compiler);
  }
  return path;
}

}  // namespace rollcast::sampling::gpu
