// What the double of NCCL needs from that of the driver.
#pragma once

#include "device/cuda/abi.h"
#include "simulator/simulator.h"

struct CUstream_st {
  rollcast::simulator::Queue queue;
};

int current_device();  // -1 without a current context.
