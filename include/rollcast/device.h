// The contract that every kind of device meets, and the way to open one. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rollcast {

enum class DeviceKind : std::uint8_t { cpu, cuda, xpu, npu };

std::string_view name_of(DeviceKind kind);

// Memory on a device, released when its owner goes.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct Upload {
  std::byte* to;                    // On the device.
  std::span<const std::byte> from;  // On the host.
};

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;

  // The name by which a parameter server and a worker, each alone, know the same device.
  virtual std::string key() const = 0;

  virtual Buffer allocate(std::size_t bytes) = 0;

  // Returns when every byte has arrived.
  virtual void upload(std::span<const Upload> uploads) = 0;
};

// `name` is a kind with an optional local rank: "cpu", "cpu:1".
std::shared_ptr<Device> open_device(std::string_view name);

}  // namespace rollcast
