// The hub and its members, with frames held up to bring about a given order.
#include <future>
#include <thread>

#include "expect_error.h"
#include "transport/group/hub.h"
#include "transport/group/member.h"
#include "transport/zmq/zmq_port.h"

namespace rollcast::transport::group {
namespace {

using namespace std::chrono_literals;

class SlowToLeave final : public Port {
 public:
  std::string address() const override { return port_->address(); }
  Peer dial(const std::string& address) override { return port_->dial(address); }
  void hang_up(Peer peer) override { port_->hang_up(peer); }
  std::optional<Event> poll(std::chrono::milliseconds time) override { return port_->poll(time); }
  void wake() override { port_->wake(); }

  void send(Peer peer, const Bytes& head, Body body) override {
    if (Frame::parse({peer, head, body}).kind == Kind::leave) std::this_thread::sleep_for(100ms);
    port_->send(peer, head, std::move(body));
  }

 private:
  std::unique_ptr<Port> port_ = open_zmq_port("");
};

void gather(Member& member) {
  member.enter("a gathering", 10s, Wait(10s));
  member.exchange({}, Wait(10s));
  member.leave(std::nullopt);
}

TEST(Groups, ACallThatWasGivenUpIsNotMatchedWithTheOthersNext) {
  const Hub hub(open_zmq_port("", HostPort{"127.0.0.1", 0}), 2);
  Member prompt(open_zmq_port(""), hub.address(), 0, 2);
  Member slow(std::make_unique<SlowToLeave>(), hub.address(), 1, 2);
  const auto gather_on_both = [&] {
    auto other = std::async(std::launch::async, gather, std::ref(prompt));
    gather(slow);
    other.get();
  };
  gather_on_both();

  EXPECT_THAT([&] { slow.enter("a gathering", 10s, Wait(200ms)); },
              Fails(Code::timeout, "did not come"));
  slow.leave(Error(Code::timeout, "it gave up"));
  EXPECT_NO_THROW(gather_on_both());
}

}  // namespace
}  // namespace rollcast::transport::group
