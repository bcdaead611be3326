// The keys of the double of libascendcl.so. A key is "<pid>/fd/<n> <serial>": where in /proc the
// exporter keeps a Gate, and what tells that from a later one.
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/descriptor.h"
#include "npu/context.h"

namespace sim = rollcast::simulator;
using namespace sim::ascend;
using rollcast::Descriptor;
using sim::Fault;

namespace {

struct Gate {
  int memory_fd;
  std::int32_t admitted;
};

struct Export {
  const void* address;
  Descriptor memory;
  Descriptor gate;
};

struct Keys {
  std::mutex mutex;
  std::map<std::string, Export> exports;
  std::multimap<std::string, void*> imports;
};

// Never destroyed, and never locked in a forked child. Its lock is not held across a call of the
// simulator, whose own fork handler may come before or after this one.
Keys& keys() {
  static Keys* const all = [] {
    const auto unlock = [] { keys().mutex.unlock(); };
    ::pthread_atfork([] { keys().mutex.lock(); }, unlock, unlock);
    return new Keys;
  }();
  return *all;
}

template <typename Body>
auto with_keys(Body body) {
  const std::scoped_lock lock(keys().mutex);
  return body(keys());
}

bool admit(const Export& exported, std::int32_t pid) {
  const Gate gate{exported.memory.get(), pid};
  return ::pwrite(exported.gate.get(), &gate, sizeof gate, 0) > 0;
}

// Empty if the key is closed, or is not for this process.
Descriptor memory_behind(const std::string& key) {
  const std::size_t gap = std::min(key.find(' '), key.size());
  const std::filesystem::path path = "/proc/" + key.substr(0, gap);
  std::error_code error;
  const std::string name = std::filesystem::read_symlink(path, error);
  if (name.find("simulated-npu-key" + key.substr(gap) + ".") == std::string::npos) return {};
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  Gate gate{};
  if (::pread(file.get(), &gate, sizeof gate, 0) <= 0 ||
      gate.admitted != ::getpid() + kHostPidOffset) {
    return {};
  }
  const auto memory = path.parent_path() / std::to_string(gate.memory_fd);
  return Descriptor(::open(memory.c_str(), O_RDWR | O_CLOEXEC));
}

}  // namespace

bool sim::ascend::is_exported(const void* memory) {
  return with_keys([&](const Keys& all) {
    return std::ranges::any_of(all.exports,
                               [&](const auto& one) { return one.second.address == memory; });
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
aclError aclrtIpcMemGetExportKey(void* address, std::size_t bytes, char* key, std::size_t key_bytes,
                                 std::uint64_t flags) {
  if (flags != ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT) sim::violate("memory that anyone may import");
  return on_device([&](int device) {
    if (sim::strikes(Fault::share, device)) return status(false, ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    static std::atomic<int> count = 0;
    const std::string serial = " " + std::to_string(++count);
    Export exported{
        address, Descriptor(sim::export_memory(address)),
        Descriptor(::memfd_create(("simulated-npu-key" + serial + ".").c_str(), MFD_CLOEXEC))};
    if (!exported.memory || bytes == 0 || sim::device_at(address, bytes) != device ||
        key_bytes != 65) {
      return status(false);
    }
    const std::string text =
        std::to_string(::getpid()) + "/fd/" + std::to_string(exported.gate.get()) + serial;
    std::copy_n(text.c_str(), text.size() + 1, key);
    with_keys([&](Keys& all) { all.exports.emplace(text, std::move(exported)); });
    sim::track("export key", 1);
    return status(true);
  });
}

aclError aclrtIpcMemSetImportPid(const char* key, std::int32_t* pids, std::size_t count) {
  return status(with_keys([&](const Keys& all) {
    const auto found = all.exports.find(key);
    return found != all.exports.end() && count == 1 && admit(found->second, *pids);
  }));
}

aclError aclrtIpcMemImportByKey(void** address, const char* key, std::uint64_t flags) {
  if (flags != ACL_RT_IPC_MEM_IMPORT_FLAG_DEFAULT) return ACL_ERROR_RT_PARAM_INVALID;
  return on_device([&](int device) {
    const Descriptor memory = sim::strikes(Fault::open, device) ? Descriptor() : memory_behind(key);
    *address = memory ? sim::import_memory(device, memory.get()) : nullptr;
    if (*address != nullptr) with_keys([&](Keys& all) { all.imports.emplace(key, *address); });
    return status(*address != nullptr, ACL_ERROR_RT_DRV_INTERNAL_ERROR);
  });
}

// In a process that is on both sides, the import goes first. If the exporter was the caller, that
// shows when it frees its memory.
aclError aclrtIpcMemClose(const char* key) {
  return on_device([&](int) {
    if (const auto imported = with_keys([&](Keys& all) { return all.imports.extract(key); })) {
      return status(sim::release(imported.mapped()));
    }
    const auto exported = with_keys([&](Keys& all) { return all.exports.extract(key); });
    if (!exported) {
      sim::violate("closing a key that is not open");
      return status(false);
    }
    const int memory = exported.mapped().memory.get();
    if (::flock(memory, LOCK_EX | LOCK_NB) != 0) sim::violate("closing a key before its importer");
    ::flock(memory, LOCK_UN);
    sim::track("export key", -1);
    return status(true);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
