// One side is another process, which dies or freezes.
#include "process.h"
#include "update/pipe.h"
#include "update/support.h"

namespace rollcast {
namespace {

using namespace std::chrono_literals;

// Carries the parameter server's address to another process, as HTTP would.
class Post {
 public:
  UpdateRequest request() const {
    return [this](const ZmqHandles& handles, const std::stop_token&) {
      pipe_.send(handles.begin()->second);
    };
  }

  ZmqHandles receive() const {
    const std::string address = pipe_.receive();
    return {{tested_device()->key(), address}};
  }

 private:
  Pipe pipe_;
};

class PeerFailure : public Updates {
 protected:
  // A worker that calls `fault` at `event`, and exits with 0 if it got the weights.
  std::function<int()> worker_process(const std::string& event,
                                      const std::function<void()>& fault) {
    return [this, event, fault] {
      engine.on_event = [&](const std::string& now) {
        if (now == event) fault();
      };
      engine.worker.update(post.receive(), engine);
      return engine.live.bytes == first.bytes ? 0 : 1;
    };
  }

  // A server that sends itself `signal` in `phase`, or after the update if it never gets there.
  std::function<int()> server_process(Phase phase, int signal) {
    return [this, phase, signal] {
      ParameterServer own(*tested_device());
      own.register_checkpoint("first", first.views);
      const auto on_progress = [&](const Progress& progress) {
        if (progress.phase == phase) std::raise(signal);
      };
      own.update("first", post.request(), {.on_progress = on_progress});
      return std::raise(signal);
    };
  }

  auto receiving(std::chrono::duration<double> timeout = 1min) {
    return [this, timeout] { engine.worker.update(post.receive(), engine, {.timeout = timeout}); };
  }

  Post post;
};

TEST_F(PeerFailure, ADeadWorkerIsReportedWithItsPhaseAndTheNextUpdateWorks) {
  for (const auto& [event, where] :
       {std::pair{
            "check ",
            "the manifest: the peer has exited or closed the connection; the model is untouched"},
        {"load b",
         "bucket 2 of 3, loading: the peer has exited or closed the connection; the model may be "
         "mixed"},
        {"commit", "at the commit: the peer has exited"}}) {
    const Process worker(worker_process(event, [] { std::raise(SIGKILL); }));
    EXPECT_THAT(updating(post.request(), {.bucket_bytes = 1}), Fails(Code::unavailable, where));
  }
  Process worker(worker_process("", nullptr));
  server.update("first", post.request());
  EXPECT_EQ(worker.exit_status(), 0);
}

TEST_F(PeerFailure, ADeadWorkerIsNoticedThoughItsChildHoldsItsSockets) {
  const Process worker(worker_process("load a", [] {
    if (::fork() == 0) {
      std::this_thread::sleep_for(3s);
      ::_exit(0);
    }
    std::raise(SIGKILL);
  }));
  EXPECT_THAT(updating(post.request(), {.timeout = 2s}), Fails(Code::unavailable, "has exited"));
}

TEST_F(PeerFailure, AFrozenWorkerIsReportedAtTheDeadline) {
  const Process worker(worker_process("load b", [] { std::raise(SIGSTOP); }));
  EXPECT_THAT(updating(post.request(), {.bucket_bytes = 1, .timeout = 1s}),
              Fails(Code::timeout, "bucket 2 of 3, loading: no answer within 1 s"));
}

TEST_F(PeerFailure, AWorkerOutlivesItsServerAndKnowsWhetherItIsMixed) {
  for (const auto& [phase, last] : {std::pair{Phase::stage, "check "},
                                    {Phase::pause, "check "},
                                    {Phase::load, "abort"},
                                    {Phase::commit, "abort mixed"}}) {
    const Process dying(server_process(phase, SIGKILL));
    EXPECT_THAT(receiving(), Fails(Code::unavailable, "the parameter server: the peer has exited"));
    EXPECT_EQ(engine.events.back(), last);
  }
  const Process frozen(server_process(Phase::commit, SIGSTOP));
  EXPECT_THAT(receiving(1s), Fails(Code::timeout, "the parameter server: no answer within 1 s"));
}

TEST_F(PeerFailure, AWorkerUnmapsWhenTheStoresOwnerDies) {
  SKIP_UNLESS(!is_on_accelerator());
  Process owner(server_process(Phase::read, SIGSTOP));
  receiving()();
  EXPECT_EQ(mapped_stores(), 1);
  owner.kill();
  EXPECT_TRUE(eventually([] { return mapped_stores() == 0; }));
}

TEST_F(PeerFailure, AnotherUserGetsNothing) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  Process stranger([this] {
    if (::setuid(65534) != 0) return 1;
    return testing::Value(receiving(), Fails(Code::permission_denied, "belongs to user 0")) ? 0 : 1;
  });
  EXPECT_THAT(updating(post.request(), {.timeout = 1s}),
              Fails(Code::timeout, "before its worker connected"));
  EXPECT_EQ(stranger.exit_status(), 0);
}

}  // namespace
}  // namespace rollcast
