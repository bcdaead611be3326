// The sampling kernels' own source, run on fibers. For one caller at a time.
#pragma once

#include <string>

#include "sampling/gpu/job.h"

namespace rollcast::fibers {

// What a launch did.
struct Counts {
  std::size_t atomics = 0;
  std::size_t vector_bytes_loaded = 0;
  std::size_t vector_bytes_stored = 0;
};

Counts launch(sampling::gpu::Stage stage, const sampling::gpu::Grid& grid, const void* job);

struct SourceLine {
  std::string file;  // Its last component.
  unsigned line = 0;
};

// From now on, the barrier on that line orders no memory.
void remove_barrier(const SourceLine& line);

}  // namespace rollcast::fibers
