#include "rollcast/device.h"

#include "base/hex.h"
#include "device/kind.h"

namespace rollcast {

void Device::copy(Direction direction, std::span<const Transfer> transfers) {
  if (transfers.empty()) return;
  const auto stream = new_stream();
  stream->copy(direction, transfers);
  stream->wait();
}

std::string gpu_key(std::span<const std::byte, 16> uuid) {
  const auto hex = [&](std::size_t at, std::size_t n) { return to_hex(uuid.subspan(at, n)); };
  return fmt::format("GPU-{}-{}-{}-{}-{}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6));
}

}  // namespace rollcast
