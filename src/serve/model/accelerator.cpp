#include "serve/model/accelerator.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/fail.h"
#include "base/text.h"

namespace rollcast::serve {
namespace {

struct Kind {
  std::string_view ours;
  std::string_view theirs;
};

constexpr std::array<Kind, 3> kKinds = {{{"cuda", "CUDA"}, {"xpu", "SYCL"}, {"npu", "CANN"}}};

}  // namespace

ggml_backend_dev_t find_accelerator(std::string_view device) {
  const std::size_t colon = device.find(':');
  const std::string_view name = device.substr(0, colon);
  if (name == "cpu") return nullptr;
  const auto* kind = std::ranges::find(kKinds, name, &Kind::ours);
  if (kind == kKinds.end())
    fail(Code::invalid_argument, "--device must be cpu, cuda, xpu or npu, got {}", quote(device));

  const std::string_view index = colon == std::string_view::npos ? "0" : device.substr(colon + 1);
  const std::string wanted = fmt::format("{}{}", kind->theirs, index);
  std::vector<std::string> present;
  for (std::size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    present.emplace_back(ggml_backend_dev_name(ggml_backend_dev_get(i)));
    if (present.back() == wanted) return ggml_backend_dev_get(i);
  }
  fail(Code::unavailable,
       "libllama has no device {}, only {}; it needs the driver, and llama-cpp-python installed "
       "again with CMAKE_ARGS=-DGGML_{}=ON and pip's --force-reinstall --no-cache-dir",
       quote(wanted), quote_some(present), kind->theirs);
}

}  // namespace rollcast::serve
