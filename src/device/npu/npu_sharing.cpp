#include "device/npu/npu_sharing.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/fail.h"

namespace rollcast::npu {
namespace {

using Key = std::array<char, 65>;  // Text, with its terminator. The size is the only one allowed.

// The exporter and the importer both close the key. `allocation`, if any, is freed after that.
Buffer closing(Context context, const Key& key, void* memory, std::shared_ptr<void> allocation) {
  return {static_cast<std::byte*>(memory),
          [context, key, allocation = std::move(allocation)](std::byte*) mutable {
            context.try_run([&] {
              Context::settle();
              acl().aclrtIpcMemClose(key.data());
            });
            allocation.reset();
          }};
}

}  // namespace

ExportedMemory NpuSharing::allocate_for(std::int64_t importer, std::size_t bytes) {
  if (importer <= 0 || !std::in_range<std::int32_t>(importer)) {
    fail(Code::invalid_argument, "cannot share NPU memory with {}: expected a process id",
         importer);
  }
  const std::size_t size = std::max<std::size_t>(bytes, 1);
  const std::shared_ptr<void> allocation = context_.allocate(size);
  Key key{};
  context_.run([&] {
    check(acl().aclrtIpcMemGetExportKey(allocation.get(), size, key.data(), key.size(),
                                        ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT),
          "export memory");
  });
  Buffer buffer = closing(context_, key, allocation.get(), allocation);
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
  return closing(context_, key, memory, nullptr);
}

}  // namespace rollcast::npu
