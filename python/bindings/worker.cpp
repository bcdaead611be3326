#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <set>

#include "base/copy.h"
#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/origin.h"
#include "checkpoint/torch_names.h"
#include "excursion.h"
#include "native.h"
#include "rollcast/checkpoint.h"
#include "update/expected_tensors.h"

namespace rollcast::python {
namespace {

// Each tensor's name, dtype, shape and address, whether it is dense host memory, and where it lies.
using Description =
    std::vector<std::tuple<std::string, std::string, Shape, std::uintptr_t, bool, Placed>>;

// For an engine that cannot describe its tensors.
struct Guide {
  Origin origin;
  Origin::Coverage least;  // What even a partial update must hold.

  void check(const Manifest& offered, bool partial) const {
    within("by the engine's own checkpoint (ROLLCAST_ANY_TENSORS=1 there skips this check)",
           [&] { origin.check(offered, partial ? least : Origin::Coverage::all); });
  }
};

void check_shapes(const Guide& guide, const std::vector<std::pair<std::string, Shape>>& shapes,
                  bool partial) {
  std::vector<ManifestEntry> entries;
  entries.reserve(shapes.size());
  for (const auto& [name, shape] : shapes) {
    entries.push_back({name, DType::u8, shape, Slice::whole(shape)});
  }
  guide.check(Manifest::lay_out(std::move(entries)), partial);
}

// The callable gives a Description. It is called within the update, so that the server hears if it
// fails, and no other update can outdate it.
using Model = std::variant<std::monostate, Guide*, nb::callable>;

int dlpack_type_of(DeviceKind kind) {
  constexpr int kExtension = 12;  // What torch takes for its one plug-in device.
  if (kind == DeviceKind::cuda) return nb::device::cuda::value;
  return kind == DeviceKind::xpu ? nb::device::oneapi::value : kExtension;
}

// A NumPy array, or for a device a DLPack capsule. It keeps the view's bytes valid for as long as
// Python holds it.
nb::object array_of(const TensorView& tensor) {
  if (tensor.bytes.empty()) return nb::none();
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(tensor.owner),
                          [](void* last) noexcept { delete static_cast<Owner*>(last); });
  auto* data = const_cast<std::byte*>(tensor.bytes.data());
  if (tensor.device == nullptr) {
    return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(data, {tensor.bytes.size()}, owner));
  }
  return nb::cast(nb::ndarray<>(data, {tensor.bytes.size()}, owner, {}, nb::dtype<std::uint8_t>(),
                                dlpack_type_of(tensor.device->kind()), tensor.device->index()),
                  nb::rv_policy::reference);
}

// A worker, and the name that torch has for its device.
struct PythonWorker {
  explicit PythonWorker(const std::shared_ptr<Device>& device)
      : worker(*device),
        device_name(fmt::format("{}:{}", name_of(device->kind()), device->index())) {}

  Worker worker;
  std::string device_name;
};

// Passes the calls on to a Python object with the same methods.
class PythonLoader final : public WeightLoader {
 public:
  PythonLoader(Excursion& excursion, nb::handle loader, const Model& model, std::string device)
      : excursion_(excursion), loader_(loader), device_(std::move(device)) {
    if (const auto* guide = std::get_if<Guide*>(&model)) guide_ = *guide;
    if (const auto* describe = std::get_if<nb::callable>(&model)) describe_ = *describe;
  }

  std::vector<Want> check(const Offer& offer) override {
    std::size_t largest = 0;
    for (const ManifestEntry& entry : offer.manifest.entries()) {
      largest = std::max(largest, entry.bytes());
      if (!torch_name_of(entry.dtype)) {
        fail(Code::unsupported, "tensor {} is {}, which torch has no dtype for", quote(entry.name),
             name_of(entry.dtype));
      }
    }
    const bool may_be_partial = excursion_.visit(
        [&] { return nb::cast<bool>(loader_.attr("check")(offer.version, largest)); });
    if (describe_) expect(excursion_.visit([&] { return nb::cast<Description>(describe_()); }));
    const std::vector<Want> wants = check_fit(offer);
    if (!may_be_partial) {
      within("the weights are still mixed, and only an update of every tensor mends them",
             [&] { check_fit({offer.version, false, offer.manifest}); });
    }
    return excursion_.visit([&] { return selected(offer.manifest).value_or(wants); });
  }

  void begin() override {
    excursion_.visit([&] { loader_.attr("begin")(); });
  }

  void load(std::span<const TensorView> tensors) override {
    std::vector<const TensorView*> due;
    std::vector<Copy> copies;  // Ours are half again as fast as torch's.
    for (const TensorView& tensor : tensors) {
      const auto memory = expected_ ? expected_->place(tensor) : nullptr;
      if (memory && tensor.device == nullptr && plain_.contains({tensor.name, tensor.dtype})) {
        copies.push_back({*memory, tensor.bytes});
      } else if (memory) {
        due.push_back(&tensor);
      }
    }
    copy_in_parallel(copies);
    excursion_.visit([&] {
      nb::list bucket;
      for (const TensorView* t : due) {
        bucket.append(nb::make_tuple(t->name, torch_name_of(t->dtype), t->shape, array_of(*t)));
      }
      loader_.attr("load")(bucket, device_);
    });
  }

  void commit() override {
    excursion_.visit([&] { loader_.attr("commit")(); });
  }

  void abort(bool touched) noexcept override {
    const nb::gil_scoped_acquire held;
    try {
      loader_.attr("abort")(touched);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(loader_);
    }
  }

 private:
  void expect(const Description& description) {
    expected_.emplace(true);
    for (const auto& [name, dtype, shape, address, is_plain, shard] : description) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how torch gives it.
      auto* memory = reinterpret_cast<std::byte*>(address);
      expected_->add(name, dtype_of(name, dtype), shard ? shard->second : shape, memory,
                     shard ? std::optional(Slice{shard->first, shape}) : std::nullopt);
      if (is_plain) plain_.emplace(name, dtype_of(name, dtype));
    }
  }

  std::vector<Want> check_fit(const Offer& offer) {
    if (guide_ != nullptr) guide_->check(offer.manifest, offer.partial);
    return expected_ ? expected_->check(offer) : WeightLoader::check(offer);
  }

  // Nothing, if the loader does not choose.
  std::optional<std::vector<Want>> selected(const Manifest& offered) const {
    const nb::object select = loader_.attr("select");
    if (select.is_none()) return std::nullopt;
    std::vector<Want> wants;
    for (std::size_t tensor = 0; const ManifestEntry& entry : offered.entries()) {
      const auto box =
          nb::cast<std::optional<std::pair<Shape, Shape>>>(select(entry.name, entry.shape));
      if (box) wants.push_back({tensor, {box->first, box->second}});
      ++tensor;
    }
    return wants;
  }

  Excursion& excursion_;
  nb::handle loader_;
  std::string device_;
  nb::handle describe_;
  const Guide* guide_ = nullptr;
  std::optional<ExpectedTensors> expected_;
  std::set<std::pair<std::string, DType>> plain_;
};

void take_update(Native<PythonWorker>& self, const std::variant<std::string, ZmqHandles>& source,
                 nb::handle loader, const Model& model, double timeout) {
  Excursion excursion;
  PythonLoader adapter(excursion, loader, model, self->device_name);
  const WorkerOptions options{std::chrono::duration<double>(timeout), excursion.check(), true};
  excursion.run([&] {
    if (const auto* address = std::get_if<std::string>(&source)) {
      self->worker.update_from(*address, adapter, options);
    } else {
      self->worker.update(std::get<ZmqHandles>(source), adapter, options);
    }
  });
}

}  // namespace

void bind_worker(nb::module_& module) {
  nb::class_<Guide>(module, "Guide")
      .def("__init__",
           [](Guide* self, const std::filesystem::path& checkpoint,
              const std::vector<std::string>& optional, bool whole_layers) {
             const nb::gil_scoped_release released;
             new (self)
                 Guide{Origin(Manifest::of(Checkpoint::open(checkpoint).tensors()), optional),
                       whole_layers ? Origin::Coverage::layers : Origin::Coverage::any};
           })
      .def("check", check_shapes)
      .def("parts_of", [](const Guide& self, const std::string& name, const Shape& shape) {
        return self.origin.parts_of(name, shape);
      });
  nb::class_<Native<PythonWorker>>(module, "Worker")
      .def("__init__",
           [](Native<PythonWorker>* self, const std::string& device) {
             new (self) Native<PythonWorker>(open_device(device));
           })
      .def("update", take_update, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace rollcast::python
