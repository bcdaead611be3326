// The classes of the double of SYCL. They are declared as the real ones are, so that the compiler,
// and no list of ours, gives them their symbols and their calling conventions.
#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "xpu/machine.h"

// NOLINTBEGIN(bugprone-reserved-identifier,performance-enum-size): they are the vendor's.
namespace sycl::inline _V1 {

enum class backend : char { opencl = 1, ext_oneapi_level_zero = 2 };

namespace info {
enum class device_type : std::uint32_t { all = 2 };
}

namespace detail {
struct code_location {
  const char* file;
  const char* function;
};
}  // namespace detail

struct property_list {
  std::bitset<32> flags;
  std::vector<std::shared_ptr<void>> values;
};

struct device {
  std::uintptr_t getNative() const;

#if SYCL_RELEASE == 8
  std::shared_ptr<_ze_device_handle_t> impl;
#else
  _ze_device_handle_t* impl;
#endif
};

struct context {
  std::uintptr_t getNative() const;

  std::shared_ptr<ze_context_handle_t> impl;
};

struct platform {
  static std::vector<platform> get_platforms();
  backend get_backend() const;
  std::vector<device> get_devices(info::device_type type) const;
  context ext_oneapi_get_default_context() const;
  std::uintptr_t getNative() const;

  std::shared_ptr<backend> impl;
};

struct queue {
  struct State {
    ze_context_handle_t context;
    bool is_in_order;
    rollcast::simulator::Queue work;
  };

  queue(const context& in, const device& on, const property_list& properties);
  bool is_in_order() const;
  void wait_proxy(const detail::code_location& where);

  std::shared_ptr<State> impl;
};

}  // namespace sycl::inline _V1
// NOLINTEND(bugprone-reserved-identifier,performance-enum-size)
