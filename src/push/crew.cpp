#include "push/crew.h"

#include <map>

#include "base/random.h"
#include "rollcast/pusher.h"
#include "transport/zmq/zmq_port.h"
#include "update/failure.h"

namespace rollcast {

using transport::HostPort;

Crew::Crew(std::vector<std::string> daemons, std::shared_ptr<Device> device, Job network)
    : daemons_(std::move(daemons)), device_(std::move(device)), network_(std::move(network)) {
  if (!daemons_.empty() && network_.token.empty()) {
    fail(Code::permission_denied,
         "an engine on another host is reached through `rollcast ps --listen` there, at {}; set "
         "ROLLCAST_TOKEN to that daemon's",
         quote(daemons_[0]));
  }
}

ParameterServer& Crew::assemble(const std::function<void()>& check_cancelled) {
  const WaitOptions prompt{limits::kPromptReply, check_cancelled};
  if (server_ && answers(prompt)) return *server_;
  const std::vector<HostPort> places = find_daemons();
  if (server_) {
    invite(places, transport::Wait(prompt.timeout, check_cancelled));
    if (answers(prompt)) return *server_;
    server_.reset();
  }

  job_id_ = fresh_random();
  Job job = network_;
  job.rank = 0;
  job.world_size = 1 + static_cast<int>(places.size());
  job.local_world_size.reset();
  job.master_port = 0;
  if (!places.empty()) job.master_host = own_address();
  server_ = std::make_unique<ParameterServer>(*device_, job);
  try {
    invite(places, transport::Wait(prompt.timeout, check_cancelled));
    within("the daemons must be able to connect back to " + server_->master_address(),
           [&] { server_->all_gather("", prompt); });
  } catch (...) {
    server_.reset();
    throw;
  }
  return *server_;
}

bool Crew::answers(const WaitOptions& wait) {
  const auto failure = failure_of([&] { server_->all_gather("", wait); });
  if (failure && failure->code() == Code::cancelled) throw Error(*failure);
  return !failure;
}

std::vector<HostPort> Crew::find_daemons() const {
  std::vector<HostPort> places;
  for (const std::string& daemon : daemons_) {
    const auto [host, port] = HostPort::parse(daemon, kDaemonPort);
    places.push_back({transport::resolve(host), port});
  }
  return places;
}

std::string Crew::own_address() const {
  if (!network_.interface.empty()) return transport::address_of(network_.interface);
  std::string address = "127.0.0.1";
  for (const HostPort& place : find_daemons()) {
    if (transport::is_loopback(address) || !transport::is_loopback(place.host)) {
      address = transport::route_to(place.host);
    }
  }
  return address;
}

void Crew::invite(const std::vector<HostPort>& places, const transport::Wait& wait) const {
  if (places.empty()) return;
  const auto port = transport::open_zmq_port(network_.token);
  const HostPort hub = HostPort::parse(server_->master_address(), 0);
  std::map<transport::Peer, std::string> unanswered;
  for (int rank = 1; const HostPort& place : places) {
    const transport::Peer peer = port->dial(place.text());
    unanswered[peer] = place.text();
    const Invitation invitation{hub, rank++, 1 + static_cast<int>(places.size()), job_id_};
    port->send(peer, invitation_head(), transport::Body::of(invitation.serialize()));
  }
  for (auto asked = unanswered.begin(); asked != unanswered.end(); asked = unanswered.begin()) {
    try {
      wait.check();
      const auto event = port->poll(limits::kPollInterval);
      if (!event || !unanswered.contains(event->peer)) continue;
      asked = unanswered.find(event->peer);
      if (event->loss) throw Error(*event->loss);
      check_invitation_head(event->head);
      if (!event->body.bytes.empty()) throw WireReader(event->body.bytes).get_error();
      unanswered.erase(asked);
    } catch (const Error& error) {
      for (const auto& [peer, address] : unanswered) port->hang_up(peer);
      fail(error.code() == Code::not_found ? Code::unavailable : error.code(),
           "the daemon (`rollcast ps --listen`) at {}: {}", asked->second, error.what());
    }
  }
}

void Crew::explaining(FunctionRef<void()> body) const {
  try {
    body();
  } catch (const Error& error) {
    rethrow_with(daemons_in(error.what()));
  }
}

std::string Crew::daemons_in(std::string_view message) const {
  std::string explained;
  for (std::size_t i = 0; i < daemons_.size(); ++i) {
    for (const char after : {' ', ':'}) {
      const std::string rank = fmt::format("rank {}{}", i + 1, after);
      const std::size_t at = message.find(rank);
      // One that comes with its address may be the trainer's.
      if (at == std::string_view::npos || message.substr(at + rank.size()).starts_with("at '"))
        continue;
      explained += fmt::format(" (rank {} is the daemon at {})", i + 1, quote(daemons_[i]));
      break;
    }
  }
  return explained;
}

}  // namespace rollcast
