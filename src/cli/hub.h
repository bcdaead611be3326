// Names that may be Hugging Face hub ids. The Python package's _hub.py does the downloading.
#pragma once

#include <cstdint>
#include <string>

namespace rollcast::cli {

enum class Download : std::uint8_t { without_weights, whole };

// The folder that a hub id is downloaded to. What is, or is plainly meant as, a path stays as it
// is.
std::string local_path_of(const std::string& name, Download download = Download::whole);

}  // namespace rollcast::cli
