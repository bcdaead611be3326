// Which memory a CUDA call takes. A kernel that met any other would take the engine down.
#include "rollcast/filter.h"
#include "sampling/support.h"
#include "tested_device.h"

namespace rollcast {
namespace {

TEST(CudaKernels, TakeSettingsInPinnedMemoryButNotOnTheHostOrAnotherGpu) {
  SKIP_UNLESS(tested_kind() == "cuda" && simulator::allows_host_access());
  const auto gpu = open_device("cuda:0");
  const Buffer logits = gpu->allocate(8);
  const Buffer probabilities = gpu->allocate(8);
  const Floats row = {1, 2};
  gpu->copy(Direction::to_device, {{{logits.get(), std::as_bytes(std::span(row))}}});
  const Matrix input{.data = logits.get(), .columns = 2, .device = DeviceKind::cuda};
  const std::size_t bytes = workspace_bytes(input, {});
  const Buffer workspace = gpu->allocate(bytes);
  const auto filter_with = [&](const void* top_p) {
    kept_probabilities(input,
                       {.top_p = std::span(static_cast<const float*>(top_p), 1),
                        .launch = {nullptr, {workspace.get(), bytes}}},
                       {probabilities.get()});
  };

  alignas(4096) const std::array<float, 1024> top_p = {.5F};
  EXPECT_THAT([&] { filter_with(top_p.data()); },
              Fails(Code::invalid_argument, "top_p must be on cuda:0, and is on the host"));
  const Buffer elsewhere = open_device("cuda:1")->allocate(4);
  EXPECT_THAT([&] { filter_with(elsewhere.get()); },
              Fails(Code::invalid_argument, "and is on cuda:1"));
  const Pin pin = gpu->pin(std::as_bytes(std::span(top_p)), true);
  filter_with(top_p.data());
  EXPECT_THAT(std::span(reinterpret_cast<const float*>(probabilities.get()), 2),
              testing::ElementsAre(0, 1));
}

}  // namespace
}  // namespace rollcast
