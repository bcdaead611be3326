#include "update/placement.h"

#include <mutex>

#include "transport/rdma_devices.h"

namespace rollcast {
namespace {

using namespace transport;

void check_numbers(const Job& job) {
  if (job.world_size < 1 || job.world_size > limits::kRanks) {
    fail(Code::invalid_argument, "the world size must be from 1 to {}, got {}", limits::kRanks,
         job.world_size);
  }
  if (job.rank < 0 || job.rank >= job.world_size) {
    fail(Code::invalid_argument, "there is no rank {} in a world of {}", job.rank, job.world_size);
  }
  if (job.local_rank < 0 || job.local_world_size.value_or(1) < 1) {
    fail(Code::invalid_argument, "there is no local rank {} of {}", job.local_rank,
         job.local_world_size.value_or(1));
  }
  const int port = job.master_port.value_or(-1);
  if (job.world_size > 1 && (port < (job.rank == 0 ? 0 : 1) || port > 65'535)) {
    fail(Code::invalid_argument, "a job of {} ranks needs a port: set MASTER_PORT, from 1 to 65534",
         job.world_size);
  }
}

std::string hub_address(const Job& job) {
  if (job.world_size == 1) return "127.0.0.1";
  const std::string master = resolve(job.master_host);
  if (job.local_world_size == job.world_size) return is_loopback(master) ? master : "127.0.0.1";
  if (job.local_world_size && is_loopback(master) && master != job.master_host &&
      job.master_host != "localhost") {
    fail(Code::invalid_argument,
         "the job spans hosts, but here MASTER_ADDR {} means {}; give an address that all reach",
         quote(job.master_host), master);
  }
  return job.rank == 0 ? route_to(master) : master;
}

void choose_ucx(const Job& job, Placement& placement) {
  if (job.transport == Transport::zmq) return;
  if (job.transport == Transport::ucx_tcp) {
    placement.ucx = {.tcp = true, .device = interface_with(placement.address)};
    return;
  }
  const auto devices = select_rdma_devices(list_rdma_devices(), job.rdma_devices);
  if (devices.empty() && placement.needs_ucx) {
    fail(Code::unsupported, "the transport 'ucx' needs an RDMA device, and this host has none");
  }
  if (devices.empty()) return;
  const RdmaDevice& device = rdma_device_for(devices, job.local_rank, placement.local_ranks);
  placement.rdma_device = device.name;
  placement.ucx = {.tcp = false, .device = device.name + ":" + device.port};
}

}  // namespace

Placement Placement::of(const Job& job) {
  check_numbers(job);
  const std::string hub = hub_address(job);
  Placement placement{
      .group = {job.rank, job.world_size, {hub, job.master_port.value_or(0)}, job.token},
      .local_ranks = job.local_world_size.value_or(job.local_rank + 1),
      .host = job.host_id.empty() ? host_identity() : job.host_id,
      .address = job.interface.empty() ? route_to(hub) : address_of(job.interface),
      .needs_ucx = job.transport == Transport::ucx || job.transport == Transport::ucx_tcp};
  choose_ucx(job, placement);
  if (job.world_size > 1 && job.rank == 0 && job.token.empty()) {
    static std::once_flag once;
    std::call_once(once, warn,
                   "ROLLCAST_TOKEN is not set, so whoever reaches this job's port can join it, and "
                   "its traffic is not encrypted");
  }
  return placement;
}

}  // namespace rollcast
