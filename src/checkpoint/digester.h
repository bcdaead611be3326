// Digests of bytes that lie on the host or on a device. For one thread at a time.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/digest.h"
#include "rollcast/device.h"

namespace rollcast {

using Pieces = std::vector<std::span<const std::byte>>;

// Appends a tensor's pieces: the stretches that each have a digest.
void cut_into_pieces(std::span<const std::byte> tensor, Pieces& pieces);

class Digester {
 public:
  explicit Digester(Device* device);  // Null for the host.

  std::vector<Digest> digests_of(std::span<const std::span<const std::byte>> pieces);

 private:
  Buffer scratch_;  // On the host. A device's pieces pass through it, a few at a time.
  Pin pin_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace rollcast
