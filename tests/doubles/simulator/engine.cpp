#include "simulator/engine.h"

#include "simulator/state.h"

namespace rollcast::simulator {
namespace {

std::string capture_on(int device) { return "graph capture on device " + std::to_string(device); }

}  // namespace

void launch_kernel(std::span<const std::byte> memory) {
  Locked()->kernels.emplace(device_at(memory.data(), memory.size()),
                            use(memory.data(), memory.size()));
}

void finish_kernels(int device) { Locked()->kernels.erase(device); }

GraphCapture::GraphCapture(int device) : device_(device) { track(capture_on(device_), 1); }
GraphCapture::~GraphCapture() { track(capture_on(device_), -1); }

bool is_capturing(int device) { return alive(capture_on(device)) > 0; }

}  // namespace rollcast::simulator
