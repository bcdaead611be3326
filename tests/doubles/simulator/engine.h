// What an inference engine does on a device beside Rollcast: it runs kernels and captures graphs.
// Thread-safe. A device is a physical number.
#pragma once

#include <cstddef>
#include <span>

namespace rollcast::simulator {

// Starts a kernel that reads that memory until `finish_kernels` is called for its device.
void launch_kernel(std::span<const std::byte> memory);

// For the driver's calls that wait for a whole device.
void finish_kernels(int device);

// A graph capture in the strictest mode, which is torch's default. It restricts every thread.
class GraphCapture {
 public:
  explicit GraphCapture(int device);
  GraphCapture(const GraphCapture&) = delete;
  GraphCapture& operator=(const GraphCapture&) = delete;
  ~GraphCapture();

 private:
  int device_;
};

bool is_capturing(int device);

}  // namespace rollcast::simulator
