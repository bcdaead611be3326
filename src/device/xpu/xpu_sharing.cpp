#include "device/xpu/xpu_sharing.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <bit>
#include <cstring>

#include "base/fail.h"
#include "device/xpu/allocation.h"

namespace rollcast::xpu {
namespace {

// What Intel's driver keeps in a ze_ipc_mem_handle_t.
struct Handle {
  std::int32_t fd;
  std::array<std::byte, 12> before_pid;
  std::int32_t pid;  // From an old driver, zero.
  std::array<std::byte, 44> after_pid;
};

// A ticket's bytes.
struct Export {
  Handle handle;
  std::uint64_t pid_namespace;
};

std::uint64_t pid_namespace() {
  struct stat status{};
  return ::stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

// The driver calls a lack of descriptors a lack of memory, which smaller buffers would not cure.
void check_sharing(ze_result_t result, std::string_view action) {
  try {
    check(result, action);
  } catch (const Error& error) {
    throw Error(Code::unavailable, error.what());
  }
}

MemoryTicket ticket_for(const Handle& handle) {
  const Export exported{handle, pid_namespace()};
  const auto bytes = std::as_bytes(std::span(&exported, 1));
  MemoryTicket ticket{{bytes.begin(), bytes.end()}, {}};
  if (handle.pid != ::getpid()) {
    ticket.descriptor = Descriptor(::fcntl(handle.fd, F_DUPFD_CLOEXEC, 0));
    if (!ticket.descriptor)
      fail(Code::unavailable, "cannot pass on the descriptor in Level Zero's handle");
  }
  return ticket;
}

Handle handle_in(const MemoryTicket& ticket) {
  Export exported{};
  if (ticket.handle.size() != sizeof exported)
    fail(Code::unavailable, "that is not a handle of Level Zero's");
  std::memcpy(&exported, ticket.handle.data(), sizeof exported);
  // With a number that means something else here, the driver could open some other memory.
  if (ticket.descriptor) {
    exported.handle.fd = ticket.descriptor.get();
  } else if (exported.handle.pid == 0) {
    fail(Code::unavailable, "Level Zero's handle came without its descriptor");
  } else if (exported.pid_namespace != pid_namespace()) {
    fail(Code::unavailable, "Level Zero cannot import memory from another PID namespace");
  }
  return exported.handle;
}

}  // namespace

ExportedMemory XpuSharing::allocate_for(std::int64_t /*importer*/, std::size_t bytes) {
  gpu_.require_the_only_context("hand out device memory");
  const Context context = gpu_.context();
  auto memory = std::make_shared<Buffer>(allocate(gpu_, bytes, Audience::others));
  ze_ipc_mem_handle_t handle{};
  check_sharing(ze().zeMemGetIpcHandle(context.handle, memory->get(), &handle), "export memory");
  // Giving the handle back closes its descriptor, which an importer may yet come for.
  Buffer buffer(memory->get(), [context, memory, handle](std::byte*) {
    ze().zeMemPutIpcHandle(context.handle, handle);
    *memory = nullptr;
  });
  return {std::move(buffer), ticket_for(std::bit_cast<Handle>(handle))};
}

Buffer XpuSharing::open(const MemoryTicket& ticket, std::size_t /*bytes*/) {
  gpu_.require_the_only_context("hand out device memory");
  const auto handle = std::bit_cast<ze_ipc_mem_handle_t>(handle_in(ticket));
  const Context context = gpu_.context();
  void* address = nullptr;
  check_sharing(ze().zeMemOpenIpcHandle(context.handle, gpu_.device, handle, 0, &address),
                "import another process's memory");
  return {static_cast<std::byte*>(address),
          [context](std::byte* memory) { ze().zeMemCloseIpcHandle(context.handle, memory); }};
}

}  // namespace rollcast::xpu
