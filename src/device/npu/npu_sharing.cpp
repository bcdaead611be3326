#include "device/npu/npu_sharing.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "device/npu/allocation.h"

namespace rollcast::npu {
namespace {

using Key = std::array<char, 65>;  // Text, with its terminator. The size is the only one allowed.

}  // namespace

ExportedMemory NpuSharing::allocate_for(std::int64_t importer, std::size_t bytes) {
  if (importer <= 0 || !std::in_range<std::int32_t>(importer)) {
    fail(Code::invalid_argument, "cannot share NPU memory with {}: expected a process id",
         importer);
  }
  const std::size_t size = std::max<std::size_t>(bytes, 1);
  std::shared_ptr<std::byte> allocation = allocate(context_, size);
  Key key{};
  context_.run([&] {
    check(acl().aclrtIpcMemGetExportKey(allocation.get(), size, key.data(), key.size(),
                                        ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT),
          "export memory");
  });
  Buffer buffer(allocation.get(), [context = context_, key, allocation](std::byte*) mutable {
    // The allocation is freed with this call, after its key is closed.
    release_when_idle(context, [key, allocation = std::move(allocation)] {
      return acl().aclrtIpcMemClose(key.data());
    });
  });
  allocation.reset();
  auto pid = static_cast<std::int32_t>(importer);
  context_.run([&] {
    check(acl().aclrtIpcMemSetImportPid(key.data(), &pid, 1),
          fmt::format("admit process {} to its memory", pid));
  });
  const auto handle = std::as_bytes(std::span(key));
  return {std::move(buffer), {{handle.begin(), handle.end()}, {}}};
}

Buffer NpuSharing::open(const MemoryTicket& ticket, std::size_t /*bytes*/) {
  Key key{};
  if (ticket.handle.size() != key.size()) fail(Code::corrupt, "that is not a key to NPU memory");
  std::memcpy(key.data(), ticket.handle.data(), key.size() - 1);
  void* memory = nullptr;
  context_.run([&] {
    check(acl().aclrtIpcMemImportByKey(&memory, key.data(), ACL_RT_IPC_MEM_IMPORT_FLAG_DEFAULT),
          "import another process's memory");
  });
  // No kernel uses an import, and the exporter counts on its being closed at once.
  return {static_cast<std::byte*>(memory), [context = context_, key](std::byte*) {
            context.try_run([&] { acl().aclrtIpcMemClose(key.data()); });
          }};
}

}  // namespace rollcast::npu
