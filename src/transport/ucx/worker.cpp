#include "transport/ucx/worker.h"

#include <poll.h>

#include <vector>

namespace rollcast::transport {

UcxContext open_ucx_context(const UcxOptions& options) {
  ucp_config_t* read = nullptr;
  check_ucx(ucx().ucp_config_read(nullptr, nullptr, &read), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read,
                                                                      ucx().ucp_config_release);
  check_ucx(ucx().ucp_config_modify(read, "TLS", options.tcp ? "tcp" : "^tcp"), "pick transports");
  check_ucx(ucx().ucp_config_modify(read, "NET_DEVICES", options.device.c_str()), "pick a device");
  // Or a dial to a silent host blocks for minutes. A library that lacks the setting is still used.
  if (options.tcp) ucx().ucp_config_modify(read, "TCP_CONN_NB", "y");
  const ucp_params_t params{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  // The oldest interface with all that we use, so that any later library will do.
  check_ucx(ucx().ucp_init_version(1, 12, &params, read, &context), "start");
  return {context, ucx().ucp_cleanup};
}

UcxWorker::UcxWorker(const UcxContext& context) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check_ucx(ucx().ucp_worker_create(context.get(), &params, &worker), "make a worker");
  worker_.reset(worker);
  check_ucx(ucx().ucp_worker_get_efd(worker, &events_), "sleep");
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  check_ucx(ucx().ucp_worker_get_address(worker, &address, &size), "tell its address");
  const auto* bytes = reinterpret_cast<const std::byte*>(address);
  address_.assign(bytes, bytes + size);
  ucx().ucp_worker_release_address(worker, address);
}

bool UcxWorker::sleep(std::span<const std::shared_ptr<UcxWorker>> workers,
                      std::chrono::milliseconds time, const Doorbell& doorbell) {
  std::vector<pollfd> items = {{doorbell.fd(), POLLIN, 0}};
  for (const auto& worker : workers) {
    if (ucx().ucp_worker_arm(worker->get()) != UCS_OK) time = {};
    items.push_back({worker->events_, POLLIN, 0});
  }
  ::poll(items.data(), items.size(), static_cast<int>(time.count()));
  if (items[0].revents != 0) doorbell.hush();
  return items[0].revents != 0;
}

}  // namespace rollcast::transport
