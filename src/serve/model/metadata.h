// Describes a model to libllama as GGUF metadata in memory, so that no file is converted.
#pragma once

#include <ggml-cpp.h>

#include "serve/model/config.h"
#include "serve/model/vocabulary.h"

namespace rollcast::serve {

ggml_type ggml_type_of(DType dtype);

gguf_context_ptr make_metadata(const ModelConfig& config, const Vocabulary& vocabulary);

}  // namespace rollcast::serve
