#include "device/xpu/sycl_runtime.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <bitset>

#include "base/fail.h"
#include "base/shared_library.h"

namespace rollcast::xpu {

// NOLINTBEGIN(misc-use-internal-linkage): with it, GCC 14 crashes on SyclRuntime in a unity build.
// Intel keeps symbols and layouts as they are for as long as it keeps the soname.
struct Release {
  const char* file;
  bool device_is_a_plain_pointer;  // Rather than a shared one.
};

struct PropertyList {
  static constexpr std::size_t kInOrder = 3;

  std::bitset<32> flags;
  std::vector<SyclObject> values;
};
// NOLINTEND(misc-use-internal-linkage)

namespace {

constexpr Release kOneApi2025{"libsycl.so.8", false};
constexpr Release kOneApi2026{"libsycl.so.9", true};

constexpr const char* kGetPlatforms = "_ZN4sycl3_V18platform13get_platformsEv";
constexpr std::uint32_t kEveryDeviceType = 2;

using CodeLocation = std::array<std::uint64_t, 4>;  // Only for tracing. Zeros say "nowhere".

}  // namespace

// A method is a function whose first argument is its object.
struct SyclRuntime {
  explicit SyclRuntime(const Release& which) : release(which) {
    const SharedLibrary library(release.file, "the SYCL runtime");
    library.load(kGetPlatforms, get_platforms);
    library.load("_ZNK4sycl3_V18platform11get_backendEv", get_backend);
    const char* get_devices = "_ZNK4sycl3_V18platform11get_devicesENS0_4info11device_typeE";
    library.load(get_devices, get_shared_devices);
    library.load(get_devices, get_plain_devices);
    library.load("_ZNK4sycl3_V18platform30ext_oneapi_get_default_contextEv", get_default_context);
    library.load("_ZNK4sycl3_V18platform9getNativeEv", get_native_platform);
    library.load("_ZNK4sycl3_V16device9getNativeEv", get_native_device);
    library.load("_ZNK4sycl3_V17context9getNativeEv", get_native_context);
    library.load("_ZN4sycl3_V15queueC1ERKNS0_7contextERKNS0_6deviceERKNS0_13property_listE",
                 make_queue);
    library.load("_ZN4sycl3_V15queue10wait_proxyERKNS0_6detail13code_locationE", wait_for_queue);
  }

  Release release;
  std::vector<SyclObject> (*get_platforms)() = nullptr;
  SyclBackend (*get_backend)(const SyclObject& platform) = nullptr;
  std::vector<SyclObject> (*get_shared_devices)(const SyclObject& platform,
                                                std::uint32_t) = nullptr;
  std::vector<void*> (*get_plain_devices)(const SyclObject& platform, std::uint32_t) = nullptr;
  SyclObject (*get_default_context)(const SyclObject& platform) = nullptr;
  void* (*get_native_platform)(const SyclObject& platform) = nullptr;
  void* (*get_native_device)(const void* device) = nullptr;
  void* (*get_native_context)(const SyclObject& context) = nullptr;
  void (*make_queue)(SyclObject& queue, const SyclObject& context, const void* device,
                     const PropertyList&) = nullptr;
  void (*wait_for_queue)(SyclObject& queue, const CodeLocation&) = nullptr;
};

namespace {

template <const Release& kRelease>
const SyclRuntime* runtime_of() {
  static const SyclRuntime loaded(kRelease);
  return &loaded;
}

// Where a runtime's functions are tells which it is, under whatever name it was loaded.
const void* runtime_loaded_as(const char* file) {
  void* handle = ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  const void* function = ::dlsym(handle, kGetPlatforms);
  ::dlclose(handle);
  return function;
}

// It stays loaded: SYCL does not survive being unloaded.
bool can_load(const Release& release) { return ::dlopen(release.file, RTLD_NOW) != nullptr; }

template <typename Body>
auto calling_sycl(std::string_view action, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    fail(Code::unavailable, "SYCL cannot {}: {}", action, error.what());
  }
}

template <typename Layout>
std::vector<std::shared_ptr<const void>> each_alone(const std::vector<Layout>& devices) {
  std::vector<std::shared_ptr<const void>> objects;
  objects.reserve(devices.size());
  for (const Layout& device : devices) objects.push_back(std::make_shared<Layout>(device));
  return objects;
}

}  // namespace

const SyclRuntime* find_sycl() {
  if (runtime_loaded_as(kOneApi2026.file)) return runtime_of<kOneApi2026>();
  if (runtime_loaded_as(kOneApi2025.file)) return runtime_of<kOneApi2025>();
  if (!other_sycl_than(nullptr).empty()) return nullptr;
  if (can_load(kOneApi2026)) return runtime_of<kOneApi2026>();
  return can_load(kOneApi2025) ? runtime_of<kOneApi2025>() : nullptr;
}

std::string other_sycl_than(const SyclRuntime* ours) {
  using Files = std::vector<std::string>;
  Files files;
  const auto note = [](dl_phdr_info* object, std::size_t, void* found) {
    const std::string_view file = object->dlpi_name;
    if (file.substr(file.rfind('/') + 1).starts_with("libsycl")) {
      static_cast<Files*>(found)->emplace_back(file);
    }
    return 0;
  };
  ::dl_iterate_phdr(note, &files);
  const void* own = ours ? reinterpret_cast<const void*>(ours->get_platforms) : nullptr;
  for (const auto& file : files) {
    const void* runtime = runtime_loaded_as(file.c_str());
    if (runtime != nullptr && runtime != own) return file;
  }
  return {};
}

std::vector<SyclDevice> sycl_devices(const SyclRuntime& runtime, SyclBackend backend) {
  return calling_sycl("list its devices", [&] {
    std::vector<SyclDevice> devices;
    int platform_index = 0;
    for (const SyclObject& platform : runtime.get_platforms()) {
      if (runtime.get_backend(platform) != backend) continue;
      const auto objects = runtime.release.device_is_a_plain_pointer
                               ? each_alone(runtime.get_plain_devices(platform, kEveryDeviceType))
                               : each_alone(runtime.get_shared_devices(platform, kEveryDeviceType));
      for (int index = 0; const auto& object : objects) {
        devices.push_back({&runtime, platform, object, runtime.get_native_platform(platform),
                           runtime.get_native_device(object.get()), platform_index, index++});
      }
      ++platform_index;
    }
    return devices;
  });
}

SyclContext SyclDevice::default_context() const {
  return calling_sycl("make its default context", [&] {
    const SyclObject context = runtime->get_default_context(platform);
    return SyclContext{context, runtime->get_native_context(context)};
  });
}

SyclQueue::SyclQueue(const SyclDevice& device) : runtime_(*device.runtime) {
  const SyclContext context = device.default_context();
  PropertyList properties;
  properties.flags.set(PropertyList::kInOrder);
  calling_sycl("make a queue", [&] {
    // A constructor that throws may leave a dead pointer behind, so `queue_` is not its object.
    alignas(SyclObject) std::array<std::byte, sizeof(SyclObject)> storage{};
    SyclObject& made = *new (storage.data()) SyclObject;
    runtime_.make_queue(made, context.object, device.object.get(), properties);
    queue_ = std::move(made);
  });
}

SyclQueue::~SyclQueue() {
  try {
    wait("finish");
  } catch (...) {  // NOLINT(bugprone-empty-catch): work that has failed is over too.
  }
}

void SyclQueue::wait(std::string_view action) {
  calling_sycl(action, [&] { runtime_.wait_for_queue(queue_, {}); });
}

}  // namespace rollcast::xpu
