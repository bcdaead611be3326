// The worker's half of the protocol in messages.h.
#include "rollcast/worker.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <thread>

#include "base/text.h"
#include "transport/channel.h"
#include "update/intake.h"

namespace rollcast {
namespace {

using transport::Channel;
using transport::Wait;

constexpr std::string_view kPeer = "the parameter server";

const std::string& address_for(const std::string& key, const ZmqHandles& handles) {
  std::vector<std::string> keys;
  for (const auto& [offered, address] : handles) {
    if (offered == key) return address;
    keys.push_back(offered);
  }
  fail(Code::invalid_argument,
       "this worker's device is {}, and the parameter server has addresses for {}; both must run "
       "on one host",
       quote(key), quote_some(keys));
}

// An engine reports a failure only once all its workers are back, and the others are waiting for
// the server, which is waiting for this one. So the server hears of it from here, once it has
// accepted the workers that come before this one.
[[noreturn]] void refuse_as_busy(const std::string& address, const WorkerOptions& options) {
  const Wait wait(std::max<transport::Seconds>(options.timeout, limits::kFarewell),
                  options.check_cancelled);
  const protocol::Abort busy{Code::unavailable,
                             "another update is under way; try again when it has ended", false};
  try {
    Channel::connect(address, wait).send_if_possible(protocol::encode(busy));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has gone, or will see the hang-up.
  }
  throw Error(busy.code, busy.reason);
}

class Conversation {
 public:
  Conversation(Channel& channel, WeightLoader& loader, const WorkerOptions& options)
      : channel_(channel), loader_(loader), options_(options) {}

  void run(const std::string& key, MappedStores& stores) {
    try {
      converse(key, stores);
    } catch (...) {
      const Error error = current_error();
      if (begun_) loader_.abort(touched_);
      channel_.send_if_possible(
          protocol::encode(protocol::Abort{error.code(), error.what(), touched_}));
      if (intake_) intake_->end_update();
      throw;
    }
    // The commit stands even if the server is no longer there to hear of it.
    channel_.send_if_possible(protocol::encode(protocol::Ack{}));
  }

 private:
  void converse(const std::string& key, MappedStores& stores) {
    const auto offer = protocol::expect<Offer>(reply(protocol::Hello{key}));
    protocol::check_weight_version(offer.version);
    const std::vector<Want> wants = loader_.check(offer);
    Intake& intake = intake_.emplace(stores, offer.manifest, wants, options_.writable);

    protocol::Message next = reply(protocol::Wants{wants});
    for (; std::holds_alternative<protocol::Stage>(next); next = reply(protocol::Ack{})) {
      intake.stage(channel_.receive_memory(wait()), std::get<protocol::Stage>(next).reused);
    }

    protocol::expect<protocol::Pause>(std::move(next));
    loader_.begin();
    begun_ = true;

    for (next = reply(protocol::Ack{}); !intake.is_complete(); next = reply(protocol::Ack{})) {
      load(intake.take(protocol::expect<protocol::Load>(std::move(next))));
      // Before the last Ack: after it the memory may be reused, even while a slow commit runs.
      intake.is_complete() ? intake.end_update() : intake.end_load();
    }
    protocol::expect<protocol::Commit>(std::move(next));
    loader_.commit();
  }

  void load(const std::vector<TensorView>& tensors) {
    if (tensors.empty()) return;
    touched_ = true;
    loader_.load(tensors);
  }

  // Sends `message`, and returns the server's next one.
  protocol::Message reply(const protocol::Message& message) {
    return within(kPeer, [&] {
      channel_.send(protocol::encode(message), wait());
      protocol::Message next = protocol::decode(channel_.receive(wait()));
      if (!std::holds_alternative<protocol::Abort>(next)) return next;
      channel_.drop_unsent();
      protocol::out_of_turn(next);
    });
  }

  Wait wait() const { return Wait(options_.timeout, options_.check_cancelled); }

  Channel& channel_;
  WeightLoader& loader_;
  const WorkerOptions& options_;
  std::optional<Intake> intake_;
  bool begun_ = false;
  bool touched_ = false;
};

}  // namespace

std::vector<Want> WeightLoader::check(const Offer& offer) {
  std::vector<Want> wants;
  for (const ManifestEntry& entry : offer.manifest.entries())
    wants.push_back({wants.size(), entry.slice});
  return wants;
}

struct Worker::State {
  void update(const std::string& key, const std::string& address, WeightLoader& loader,
              const WorkerOptions& options) {
    transport::check_timeout(options.timeout);
    std::optional<Channel> channel;  // Closes after the turn ends: last words can be slow to go.
    const auto turn = await_turn(options);
    if (!turn) refuse_as_busy(address, options);
    const Wait wait(options.timeout, options.check_cancelled);
    channel.emplace(within(kPeer, [&] { return Channel::connect(address, wait); }));
    Conversation(*channel, loader, options).run(key, stores);
  }

  // A sender reports the first failure, so its retry can find the other workers still at work.
  std::unique_lock<std::mutex> await_turn(const WorkerOptions& options) {
    const Wait wait(std::min<transport::Seconds>(options.timeout, limits::kPromptReply));
    std::unique_lock turn(updating, std::defer_lock);
    while (!turn.try_lock() && !wait.has_run_out()) {
      if (options.check_cancelled) options.check_cancelled();
      std::this_thread::sleep_for(limits::kPollInterval);
    }
    return turn;
  }

  std::mutex updating;
  MappedStores stores;
};

Worker::Worker(const Device& device) : key_(device.key()), state_(std::make_unique<State>()) {}

Worker::~Worker() = default;

void Worker::update(const ZmqHandles& handles, WeightLoader& loader, const WorkerOptions& options) {
  state_->update(key_, address_for(key_, handles), loader, options);
}

void Worker::update_from(const std::string& address, WeightLoader& loader,
                         const WorkerOptions& options) {
  state_->update("", address, loader, options);
}

}  // namespace rollcast
