// A file of compiled kernels, loaded on one GPU. Thread-safe, and it stays loaded, since a captured
// graph may refer to it.
#pragma once

#include <filesystem>

#include "device/cuda/driver.h"

namespace rollcast::cuda {

struct Kernel {
  CUfunction function;
  unsigned threads;  // Its launch bound.
  bool can_overlap;  // Whether it was compiled to wait, by itself, for the kernel before it.
};

class KernelModule {
 public:
  KernelModule(int device_index, const std::filesystem::path& file);

  Kernel find(const char* name);

  // Throws unless that is memory of this GPU's.
  void check_holds(const void* memory, std::string_view what) const;

  // Within a Current of `context()`. With `overlaps`, it may start before the last kernel has
  // ended.
  static void launch(const Kernel& kernel, unsigned blocks, const void* argument, CUstream stream,
                     bool overlaps);

  Context& context() { return context_; }

 private:
  int index_;
  Context context_;
  CUmodule module_ = nullptr;
};

}  // namespace rollcast::cuda
