// Where this program and the rest of its installation are.
#pragma once

#include <filesystem>
#include <string>

#include "base/environment.h"
#include "base/file.h"

namespace rollcast::cli {

inline std::filesystem::path this_program() { return std::filesystem::canonical("/proc/self/exe"); }

// The Python package's folder, or CMake's prefix.
inline std::filesystem::path installation() { return this_program().parent_path().parent_path(); }

inline std::string python_program() { return variable("ROLLCAST_PYTHON").value_or("python3"); }

// A module of the package that also runs by its path. CMake installs a copy without the package.
inline std::filesystem::path python_script(const char* name) {
  const std::filesystem::path in_package = installation() / name;
  return is_present(in_package) ? in_package : installation() / "share/rollcast" / name;
}

}  // namespace rollcast::cli
