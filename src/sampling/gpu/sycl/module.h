// The entry points of the SYCL module, which another compiler builds. Those that return text return
// null for success, and otherwise an error that stays valid until the thread's next call.
#pragma once

#include "sampling/gpu/job.h"

extern "C" {

// An in-order queue on SYCL's CPU device, which lives as long as the process.
const char* rollcast_sycl_cpu_queue(void** queue);

// Fails for a queue that is not in order.
const char* rollcast_sycl_geometry(void* queue, rollcast::sampling::gpu::Geometry* geometry);

bool rollcast_sycl_holds(void* queue, const void* memory);

const char* rollcast_sycl_launch(void* queue, rollcast::sampling::gpu::Stage stage,
                                 const rollcast::sampling::gpu::Grid* grid, const void* job);

const char* rollcast_sycl_wait(void* queue);
}
