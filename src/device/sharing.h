// Device memory that another process on the same device can write. Thread-safe.
//
// The importer closes its buffer before the exporter frees its own.
#pragma once

#include <cstdint>
#include <vector>

#include "base/descriptor.h"
#include "rollcast/device.h"

namespace rollcast {

// What the importer needs. It stays valid for as long as the exporter's buffer lives.
struct MemoryTicket {
  std::vector<std::byte> handle;  // At most limits::kNameBytes, and may be empty.
  Descriptor descriptor;          // Travels beside it. May be empty.
};

struct ExportedMemory {
  Buffer buffer;
  MemoryTicket ticket;
};

// A lack of memory is Code::out_of_memory. Any other error means that sharing is refused here.
class MemorySharing {
 public:
  virtual ~MemorySharing() = default;

  // How an exporter names this process, where it must be told whom to admit.
  virtual std::int64_t importer_id() { return 0; }

  virtual ExportedMemory allocate_for(std::int64_t importer, std::size_t bytes) = 0;

  // `bytes` is what the exporter was asked for. It may be this very process.
  virtual Buffer open(const MemoryTicket& ticket, std::size_t bytes) = 0;
};

}  // namespace rollcast
