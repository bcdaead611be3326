// A file of compiled kernels, loaded on one GPU. Thread-safe, and it stays loaded, since a captured
// graph may refer to it.
#pragma once

#include <filesystem>

#include "device/cuda/driver.h"

namespace rollcast::cuda {

struct Kernel {
  CUfunction function;
  bool has_clusters;  // Whether it was compiled for sm_90 or later.
};

struct LaunchShape {
  unsigned blocks_x;
  unsigned blocks_y;
  unsigned threads;
  unsigned cluster_y;  // Above 1 only for a kernel that has clusters.
};

class KernelModule {
 public:
  KernelModule(int device_index, const std::filesystem::path& file);

  Kernel find(const char* name);

  // Throws unless that is memory of this GPU's, or pinned memory of the host's.
  void check_holds(const void* memory, std::string_view what) const;

  // Within a Current of `context()`.
  static void launch(const Kernel& kernel, const LaunchShape& shape, const void* argument,
                     CUstream stream);

  Context& context() { return context_; }

 private:
  int index_;
  Context context_;
  CUmodule module_ = nullptr;
};

}  // namespace rollcast::cuda
