// The contract of a Port, for ZeroMQ and UCX.
#include <gtest/gtest.h>

#include <thread>

#include "transport/ucx/ucx_port.h"
#include "transport/zmq/zmq_port.h"

namespace rollcast::transport {
namespace {

using namespace std::chrono_literals;

class EveryPort : public testing::TestWithParam<std::string> {
 protected:
  static std::unique_ptr<Port> open() {
    if (GetParam() == "ucx") return open_ucx_port({.tcp = true, .device = "lo"});
    return open_zmq_port("", {{"127.0.0.1", 0}});
  }

  void start_echoing() {
    echo_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const auto event = server->poll(10ms);
        if (event && !event->loss) server->send(event->peer, event->head, event->body);
      }
    });
  }

  // The body is large enough for UCX to fetch it in a second step.
  bool is_answered(Peer peer) {
    const Bytes content(300'000, std::byte{7});
    client->send(peer, Bytes(8), Body::of(content));
    while (const auto event = client->poll(10s)) {
      if (event->peer == peer) return std::ranges::equal(event->body.bytes, content);
    }
    return false;
  }

  std::unique_ptr<Port> server = open();
  std::unique_ptr<Port> client = open();
  std::string address = server->address();

 private:
  std::jthread echo_;
};

INSTANTIATE_TEST_SUITE_P(, EveryPort, testing::Values("zmq", "ucx"),
                         [](const auto& named) { return named.param; });

TEST_P(EveryPort, ADialGivenUpBeforeItWasHeardDoesNotSpoilTheNext) {
  client->hang_up(client->dial(address));
  start_echoing();
  for (int round = 0; round < 3; ++round) {
    const Peer peer = client->dial(address);
    ASSERT_TRUE(is_answered(peer)) << round;
    client->hang_up(peer);
    client->hang_up(client->dial(address));
  }
}

TEST_P(EveryPort, OtherConnectionsOutliveAHangUp) {
  start_echoing();
  const Peer kept = client->dial(address);
  for (int round = 0; round < 3; ++round) {
    const Peer passing = client->dial(address);
    ASSERT_TRUE(is_answered(passing)) << round;
    client->hang_up(passing);
    ASSERT_TRUE(is_answered(kept)) << round;
  }
}

}  // namespace
}  // namespace rollcast::transport
