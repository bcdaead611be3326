// PyTorch's names for element types: "torch.bfloat16".
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rollcast/dtype.h"

namespace rollcast {

// Nothing for the packed types, whose elements torch counts in another way.
std::optional<std::string> torch_name_of(DType dtype);

std::optional<DType> dtype_from_torch(std::string_view name);

}  // namespace rollcast
