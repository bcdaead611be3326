#include "transport/ucx/ucx_port.h"

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <set>

#include "base/hex.h"
#include "base/random.h"
#include "transport/ucx/worker.h"

namespace rollcast::transport {
namespace {

using Clock = std::chrono::steady_clock;
using Worker = std::shared_ptr<UcxWorker>;

// A connection has one random number at both ends, and it leads every header. The side that dials
// first sends its own address, so that both own their endpoints: those that UCX makes for replies
// can be freed under their user.
enum MessageId : std::uint8_t { kGreeting, kMessage };

class UcxPort final : public Port {
 public:
  explicit UcxPort(const UcxOptions& options) : context_(open_ucx_context(options)) {
    add_worker();
  }

  ~UcxPort() override {
    settle();
    while (!endpoints_.empty()) close(endpoints_.begin()->first);
    settle();
    for (Transfer& transfer : transfers_) {
      ucx().ucp_request_free(transfer.request);
      transfer.worker.reset();
    }
  }

  std::string address() const override { return to_hex(workers_.front()->address()); }

  // UCX pairs the n-th endpoint of one worker with the n-th of the other. A dial that was never
  // heard would leave the two counts apart for good, so no worker dials an address twice.
  Peer dial(const std::string& address) override {
    if (dialled_.contains(address)) add_worker();
    dialled_.insert(address);
    const Peer peer = fresh_random() | 1;
    open(workers_.back(), peer, from_hex(address));
    transmit(kGreeting, peer, {}, {workers_.back()->address(), nullptr});
    return peer;
  }

  void hang_up(Peer peer) override {
    close(peer);
    std::erase_if(events_, [&](const Event& event) { return event.peer == peer; });
  }

  void send(Peer peer, const Bytes& head, Body body) override {
    transmit(kMessage, peer, head, std::move(body));
  }

  std::optional<Event> poll(std::chrono::milliseconds time) override {
    const auto end = Clock::now() + time;
    while (events_.empty()) {
      if (advance() || !events_.empty()) continue;
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now());
      if (left.count() <= 0 || UcxWorker::sleep(workers_, left, doorbell_)) return std::nullopt;
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    if (event.loss) hang_up(event.peer);
    return event;
  }

  void wake() override { doorbell_.ring(); }

 private:
  struct Endpoint {
    Worker worker;
    ucp_ep_h handle;
  };

  // What UCX is still sending, receiving or closing, and the memory that it uses for that.
  struct Transfer {
    Worker worker;
    void* request = nullptr;
    Event message;
    bool incoming = false;
  };

  struct Arrival {
    Peer peer;
    std::span<const std::byte> head;
    void* data;
    std::size_t size;
    bool is_rendezvous;  // Then `data` only describes bytes that are still at the sender.
  };

  template <ucs_status_t (UcxPort::*Handle)(const Arrival&)>
  static ucs_status_t on_arrival(void* port, const void* header, std::size_t header_size,
                                 void* data, std::size_t size,
                                 const ucp_am_recv_param_t* param) noexcept {
    if (header_size < sizeof(Peer) || size > limits::kPieceBytes) return UCS_OK;
    const std::span bytes(static_cast<const std::byte*>(header), header_size);
    Arrival arrival{0, bytes.subspan(sizeof(Peer)), data, size,
                    (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0};
    std::memcpy(&arrival.peer, header, sizeof(Peer));
    return (static_cast<UcxPort*>(port)->*Handle)(arrival);
  }

  void add_worker() {
    workers_.push_back(std::make_shared<UcxWorker>(context_));
    listen_for(kGreeting, on_arrival<&UcxPort::greeted>);
    listen_for(kMessage, on_arrival<&UcxPort::received>);
    dialled_.clear();
  }

  // The first has our address and the last makes the next dial.
  void retire_idle_workers() {
    if (workers_.size() < 3) return;
    const auto last = workers_.end() - 1;
    const auto is_idle = [](const Worker& worker) { return worker.use_count() == 1; };
    workers_.erase(std::remove_if(workers_.begin() + 1, last, is_idle), last);
  }

  void listen_for(MessageId id, ucp_am_recv_callback_t callback) {
    const ucp_am_handler_param_t params{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                      UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                        .id = id,
                                        .cb = callback,
                                        .arg = this};
    check_ucx(ucx().ucp_worker_set_am_recv_handler(workers_.back()->get(), &params), "listen");
  }

  // Endpoints cannot be made inside a callback.
  ucs_status_t greeted(const Arrival& arrival) {
    const auto* address = static_cast<const std::byte*>(arrival.data);
    if (!arrival.is_rendezvous && arrival.size > 0) {
      greetings_.emplace_back(arrival.peer, Bytes(address, address + arrival.size));
    }
    return UCS_OK;
  }

  ucs_status_t received(const Arrival& arrival) {
    const std::shared_ptr<std::byte[]> memory(new std::byte[arrival.size]);  // NOLINT(*-c-arrays)
    Event message{arrival.peer,
                  {arrival.head.begin(), arrival.head.end()},
                  {{memory.get(), arrival.size}, memory}};
    void* request = nullptr;
    if (arrival.is_rendezvous) {
      const ucp_request_param_t params{};
      request = ucx().ucp_am_recv_data_nbx(running_->get(), arrival.data, memory.get(),
                                           arrival.size, &params);
    } else if (arrival.size > 0) {
      std::memcpy(memory.get(), arrival.data, arrival.size);
    }
    transfers_.push_back({running_, nullptr, std::move(message), true});
    follow(request);
    return arrival.is_rendezvous ? UCS_INPROGRESS : UCS_OK;
  }

  void open(const Worker& worker, Peer peer, const Bytes& address) {
    const auto on_error = [](void* self, ucp_ep_h broken, ucs_status_t status) {
      auto& port = *static_cast<UcxPort*>(self);
      for (const auto& [known, endpoint] : port.endpoints_) {
        if (endpoint.handle == broken) port.lose(known, status);
      }
    };
    const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                               UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                               UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                 .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                                 .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                 .err_handler = {on_error, this}};
    ucp_ep_h endpoint = nullptr;
    const ucs_status_t status = address.empty()
                                    ? UCS_ERR_INVALID_ADDR
                                    : ucx().ucp_ep_create(worker->get(), &params, &endpoint);
    if (status != UCS_OK) return lose(peer, status);
    endpoints_.emplace(peer, Endpoint{worker, endpoint});
  }

  void close(Peer peer) {
    const auto gone = endpoints_.extract(peer);
    if (!gone) return;
    const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void* request = ucx().ucp_ep_close_nbx(gone.mapped().handle, &params);
    transfers_.push_back({.worker = gone.mapped().worker});
    follow(request);
  }

  void transmit(MessageId id, Peer peer, const Bytes& head, Body body) {
    const auto found = endpoints_.find(peer);
    if (found == endpoints_.end()) return;
    Event message{peer, Bytes(sizeof peer + head.size()), std::move(body)};
    std::memcpy(message.head.data(), &peer, sizeof peer);
    std::ranges::copy(head, message.head.begin() + sizeof peer);
    const ucp_request_param_t params{
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags = id == kGreeting ? unsigned{UCP_AM_SEND_FLAG_EAGER} : 0U};
    void* request =
        ucx().ucp_am_send_nbx(found->second.handle, id, message.head.data(), message.head.size(),
                              message.body.bytes.data(), message.body.bytes.size(), &params);
    transfers_.push_back({found->second.worker, nullptr, std::move(message), false});
    follow(request);
  }

  // Takes what UCX returned for the last transfer.
  void follow(void* request) {
    if (UCS_PTR_IS_PTR(request)) {
      transfers_.back().request = request;
    } else {
      finish(transfers_.back(), UCS_PTR_STATUS(request));
      transfers_.pop_back();
    }
  }

  void finish(Transfer& transfer, ucs_status_t status) {
    if (status == UCS_OK && transfer.incoming) events_.push_back(std::move(transfer.message));
    if (status != UCS_OK && endpoints_.contains(transfer.message.peer)) {
      lose(transfer.message.peer, status);
    }
  }

  void lose(Peer peer, ucs_status_t status) {
    events_.push_back({.peer = peer,
                       .loss = Error(Code::unavailable,
                                     fmt::format("it has exited or cannot be reached (UCX: {})",
                                                 ucx().ucs_status_string(status)))});
  }

  // Returns whether anything happened.
  bool advance() {
    bool progressed = false;
    for (const Worker& worker : workers_) {
      running_ = worker;
      progressed |= worker->progress();
    }
    const auto greetings = std::exchange(greetings_, {});
    for (const auto& [peer, address] : greetings) {
      if (!endpoints_.contains(peer)) open(workers_.front(), peer, address);
    }
    transfers_.remove_if([&](Transfer& transfer) {
      const ucs_status_t status = ucx().ucp_request_check_status(transfer.request);
      if (status == UCS_INPROGRESS) return false;
      ucx().ucp_request_free(transfer.request);
      finish(transfer, status);
      return true;
    });
    retire_idle_workers();
    return progressed || !greetings.empty();
  }

  void settle() {
    for (const auto end = Clock::now() + limits::kFarewell / 2.0;
         !transfers_.empty() && Clock::now() < end;) {
      if (!advance()) UcxWorker::sleep(workers_, std::chrono::milliseconds(1), doorbell_);
    }
  }

  UcxContext context_;
  std::list<Transfer> transfers_;
  std::map<Peer, Endpoint> endpoints_;
  std::vector<std::pair<Peer, Bytes>> greetings_;
  std::deque<Event> events_;
  Doorbell doorbell_;
  std::set<std::string> dialled_;  // By the last worker.
  Worker running_;                 // The one whose callbacks are being run.
  std::vector<Worker> workers_;    // Last, so that they go first: their callbacks use the rest.
};

}  // namespace

std::unique_ptr<Port> open_ucx_port(const UcxOptions& options) {
  return std::make_unique<UcxPort>(options);
}

}  // namespace rollcast::transport
