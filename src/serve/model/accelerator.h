// From Rollcast's name for a device to libllama's.
#pragma once

#include <ggml-backend.h>

#include <string_view>

namespace rollcast::serve {

// `device` is "cpu", or "cuda", "xpu" or "npu" with an optional ":index". Null for the CPU.
ggml_backend_dev_t find_accelerator(std::string_view device);

}  // namespace rollcast::serve
