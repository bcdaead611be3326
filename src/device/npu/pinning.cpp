#include "device/npu/pinning.h"

#include <sys/utsname.h>

#include <sstream>

#include "base/fail.h"

namespace rollcast::npu {

bool kernel_can_pin(std::string_view release) {
  std::pair version(0, 0);
  char dot = 0;
  std::istringstream(std::string(release)) >> version.first >> dot >> version.second;
  return version > std::pair(5, 10);
}

// The first version of the call maps memory for kernels, and does not promise to lock it.
Pin pin_in_place(const Context& context, std::span<const std::byte> host, bool writable) {
  utsname system{};
  ::uname(&system);
  if (host.empty() || acl().aclrtHostRegisterV2 == nullptr || !kernel_can_pin(system.release)) {
    return {};
  }
  void* start = const_cast<std::byte*>(host.data());
  const std::uint32_t access = writable ? 0U : std::uint32_t{ACL_HOST_REG_READONLY};
  bool is_supported = true;
  context.run([&] {
    const aclError result =
        acl().aclrtHostRegisterV2(start, host.size(), std::uint32_t{ACL_HOST_REG_PINNED} | access);
    // The flag for read-only memory is newer than the call.
    is_supported = result != ACL_ERROR_RT_FEATURE_NOT_SUPPORT &&
                   (writable || result != ACL_ERROR_RT_PARAM_INVALID);
    if (is_supported) check(result, fmt::format("pin {} bytes", host.size()));
  });
  if (!is_supported) return {};
  return {start, [context](void* pinned) {
            context.try_run([pinned] { acl().aclrtHostUnregister(pinned); });
          }};
}

}  // namespace rollcast::npu
