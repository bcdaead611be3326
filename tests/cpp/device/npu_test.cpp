// What is particular to Ascend NPUs, on their double.
#include <fmt/ranges.h>
#include <sys/socket.h>

#include <cstring>
#include <fstream>
#include <future>

#include "base/own_address.h"
#include "base/shared_library.h"
#include "device/collective.h"
#include "device/npu/hccl_abi.h"
#include "device/npu/pinning.h"
#include "device/sharing.h"
#include "expect_error.h"
#include "process.h"
#include "tested_device.h"

namespace rollcast::npu {
namespace {

using testing::ElementsAre;

class Npu : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS(tested_kind() == "npu" && is_on_double()); }

  // What the double of HCCL found in a rank's config, in the order of the offsets.
  static std::vector<std::size_t> config_of(int rank) {
    std::vector<std::size_t> values;
    for (const char* field :
         {"buffer size", "deterministic", "name length", "udi length", "expansion mode",
          "traffic class", "service level", "world rank", "job id"}) {
      values.push_back(simulator::total(fmt::format("hccl {} of rank {}", field, rank)));
    }
    return values;
  }

  static std::unique_ptr<Communicator> join(const Membership& membership) {
    return tested_device(membership.job_rank)->collective()->join(membership, {});
  }

  static aclrtContext context_of_this_thread() {
    aclrtContext context = nullptr;
    acl().aclrtGetCurrentContext(&context);
    return context;
  }

  // The double marks each device that it has opened in the memory map.
  static std::vector<int> open_devices() {
    std::ifstream file("/proc/self/maps");
    const std::string maps(std::istreambuf_iterator<char>(file), {});
    std::vector<int> open;
    for (int device = 0; device < simulator::kDevices; ++device) {
      const std::string mark = fmt::format("simulated-npu-context-{}.", device);
      if (maps.find(mark) != std::string::npos) open.push_back(device);
    }
    return open;
  }

  static void use_everything(int index) {
    const auto device = tested_device(index);
    MemorySharing& sharing = *device->sharing();
    const ExportedMemory shared = sharing.allocate_for(sharing.importer_id(), 8);
    downloaded(*device, {sharing.open(shared.ticket, 8).get(), 8});
    join({device->collective()->new_id(), 0, 1, index})
        ->broadcast({{{{shared.buffer.get(), 8}, 0}}}, {});
  }
};

TEST_F(Npu, EachCardOfAProcessHasItsOwnKeyWithTheHostsAddress) {
  const ScopedVariable master("MASTER_ADDR", "127.0.0.9");
  const std::string host =
      default_route_address().value_or(hostname_address().value_or(any_own_address()));
  std::map<int, std::future<std::string>> keys;
  for (const int card : {12, 0, 15, 3}) {
    keys[card] = std::async(std::launch::async, [card] { return tested_device(card)->key(); });
  }
  for (auto& [card, key] : keys) EXPECT_EQ(key.get(), fmt::format("NPU-{}-{}", host, card));
}

TEST_F(Npu, AProcessRunsNpuSmiOnlyUntilItKnowsTheCard) {
  // A process that is started anew remembers no card.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto story = [] {
    const ScopedVariable masked("ASCEND_RT_VISIBLE_DEVICES", "4");
    const auto without_the_tool = [] {
      const ScopedVariable path("PATH", "/nonexistent");
      const DeviceSurvey survey = survey_devices().back();
      return survey.devices.empty() ? survey.problem : survey.devices[0].key;
    };
    const std::string before = without_the_tool();
    const std::string key = tested_device()->key();
    fmt::print(stderr, "{} | {} | {}", before, key, without_the_tool());
    ::_exit(0);
  };
  EXPECT_EXIT(story(), testing::ExitedWithCode(0),
              "'npu:0'.*cannot run npu-smi.* \\| NPU-[^ ]+-4 \\| NPU-[^ ]+-4$");
}

TEST_F(Npu, AKeyOpensOnlyItsOwnDeviceAndAHiddenOneOpensNone) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto story = [] {
    const ScopedVariable masked("ASCEND_RT_VISIBLE_DEVICES", "2,4,9,11");
    const std::string own = tested_device(1)->key();
    const std::string host = own.substr(0, own.size() - 1);
    const int index = open_device(host + "11")->index();
    const auto failure = failure_of([&] { open_device(host + "5"); });
    fmt::print(stderr, "index {}, open {}, {}", index, fmt::join(open_devices(), " "),
               failure ? failure->what() : "");
    ::_exit(0);
  };
  EXPECT_EXIT(story(), testing::ExitedWithCode(0), "index 3, open 4 11, .*does not see.*-9'");
}

TEST_F(Npu, AThreadKeepsTheDeviceThatTorchGaveItOrItsLackOfOne) {
  std::jthread([] {
    use_everything(1);
    EXPECT_EQ(context_of_this_thread(), nullptr);
    EXPECT_EQ(acl().aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE);
    EXPECT_EQ(acl().aclrtSetDevice(3), ACL_SUCCESS);
    aclrtContext torchs = context_of_this_thread();
    use_everything(1);
    EXPECT_EQ(context_of_this_thread(), torchs);
  }).join();
}

TEST_F(Npu, ItOpensAfterTorchHasStartedTheRuntime) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto story = [] {
    const bool was_first = acl().aclInit(nullptr) == ACL_SUCCESS;
    acl().aclrtSetDevice(0);
    ::_exit(was_first && tested_device(9)->key().ends_with("-9") ? 0 : 1);
  };
  EXPECT_EXIT(story(), testing::ExitedWithCode(0), "");
}

TEST_F(Npu, OnlyTheProcessThatWasNamedCanImport) {
  const auto device = tested_device();
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
  const Descriptor parents(ends[0]);
  Descriptor childs(ends[1]);
  const std::vector sent = {std::byte{42}};
  Process child([&] {
    const std::int64_t id = device->sharing()->importer_id();
    MemoryTicket ticket{std::vector<std::byte>(65)};
    ::send(childs.get(), &id, sizeof id, 0);
    ::recv(childs.get(), ticket.handle.data(), ticket.handle.size(), 0);
    device->copy(Direction::to_device, {{{device->sharing()->open(ticket, 1).get(), sent}}});
    return 0;
  });
  childs = {};
  std::int64_t id = 0;
  ::recv(parents.get(), &id, sizeof id, 0);
  const ExportedMemory shared = device->sharing()->allocate_for(id, 1);
  EXPECT_THAT([&] { device->sharing()->open(shared.ticket, 1); },
              Fails(Code::unavailable, "import"));
  ::send(parents.get(), shared.ticket.handle.data(), shared.ticket.handle.size(), 0);
  EXPECT_EQ(child.exit_status(), 0);
  EXPECT_EQ(downloaded(*device, {shared.buffer.get(), 1}), sent);
}

TEST_F(Npu, WhatAPeerSendsIsChecked) {
  const auto device = tested_device();
  EXPECT_THAT([&] { device->sharing()->open({}, 1); }, Fails(Code::corrupt, "key"));
  EXPECT_THAT([&] { device->sharing()->allocate_for(std::int64_t{1} << 32, 1); },
              Fails(Code::invalid_argument, "process id"));
  EXPECT_THAT([] { join({std::vector<std::byte>(128), 0, 1, 0}); }, Fails(Code::corrupt, "id"));
}

TEST_F(Npu, TheDoubleObjectsWhenAnExporterClosesFirst) {
  const auto device = tested_device();
  ExportedMemory shared = device->sharing()->allocate_for(device->sharing()->importer_id(), 1);
  const Buffer imported = device->sharing()->open(shared.ticket, 1);
  shared.buffer.reset();
  EXPECT_THAT(simulator::take_violations(), ElementsAre("freeing memory whose key is still open"));
}

TEST_F(Npu, CopiesAtAnyAddressKeepTheirOrderAndOnlyUnalignedOnesAreSynchronous) {
  alignas(64) std::array<std::byte, 128> ones{};
  alignas(64) std::array<std::byte, 128> twos{};
  alignas(64) std::array<std::byte, 128> back{};
  ones.fill(std::byte{1});
  twos.fill(std::byte{2});
  const auto device = tested_device();
  const Buffer buffer = device->allocate(128);
  std::byte* memory = buffer.get();
  // So that a copy which does not wait for the stream finds its work pending.
  simulator::configure({.lateness = std::chrono::milliseconds(50)});
  const auto stream = device->new_stream();
  stream->copy(Direction::to_device, {{{memory, ones}}});
  stream->copy(Direction::to_device, {{{memory, std::span(twos).subspan(8, 3)}}});
  stream->copy(Direction::within_device, {{{memory + 67, {memory, 3}}}});
  stream->copy(Direction::to_host, {{{back.data(), {memory, 128}}}});
  stream->wait();
  for (const std::size_t at : {0U, 1U, 2U, 67U, 68U, 69U}) ones.at(at) = std::byte{2};
  EXPECT_EQ(back, ones);
  EXPECT_EQ(simulator::total("synchronous copy"), 2);
}

TEST(NpuPinning, TakesAKernelAfter5Point10) {
  for (const char* old : {"4.19.90-2107", "5.4.0", "5.10.0-60.18.0.50.oe2203.aarch64", ""}) {
    EXPECT_FALSE(kernel_can_pin(old)) << old;
  }
  for (const char* recent : {"5.11", "5.15.0-91-generic", "6.6.0"}) {
    EXPECT_TRUE(kernel_can_pin(recent)) << recent;
  }
}

TEST_F(Npu, ChosenRanksTellHcclTheirRanksInTheJobAndLeaveItTheRest) {
  constexpr std::size_t kNotSet = 0xffffffff;
  const ScopedVariable mode("HCCL_OP_EXPANSION_MODE", "AIV");
  const std::vector<std::byte> id = tested_device(2)->collective()->new_id();
  auto second = std::async(std::launch::async, join, Membership{id, 1, 2, 7});
  join({id, 0, 2, 2});
  second.get();
  EXPECT_THAT(config_of(0), ElementsAre(kNotSet, kNotSet, 0, 0, 3, kNotSet, kNotSet, 2, 0));
  EXPECT_THAT(config_of(1), ElementsAre(kNotSet, kNotSet, 0, 0, 3, kNotSet, kNotSet, 7, 0));
}

// Most of the values above are equal, and would hide two fields that were swapped.
TEST_F(Npu, HcclSeesEveryFieldOfTheConfigAtItsOffset) {
  const SharedLibrary library("libhccl.so", "HCCL");
  decltype(&HcclGetRootInfo) get_root = nullptr;
  decltype(&HcclCommInitRootInfoConfig) init = nullptr;
  library.load("HcclGetRootInfo", get_root);
  library.load("HcclCommInitRootInfoConfig", init);
  HcclCommConfig config{.hcclBufferSize = 11,
                        .hcclDeterministic = 1,
                        .hcclCommName = "four",
                        .hcclUdi = "seven..",
                        .hcclOpExpansionMode = 2,
                        .hcclRdmaTrafficClass = 132,
                        .hcclRdmaServiceLevel = 5,
                        .hcclWorldRankID = 9,
                        .hcclJobID = 1ULL << 40};
  const ConfigHeader header;
  std::memcpy(config.reserved, &header, sizeof header);
  simulator::inject({simulator::Fault::join});  // It has read the config by then.
  Context(0).run([&] {
    HcclRootInfo root{};
    HcclComm communicator = nullptr;
    get_root(&root);
    EXPECT_EQ(init(1, &root, 0, &config, &communicator), HCCL_E_TCP_CONNECT);
  });
  EXPECT_THAT(config_of(0), ElementsAre(11, 1, 4, 7, 2, 132, 5, 9, 1ULL << 40));
}

TEST_F(Npu, AJoinWhosePeerNeverComesKeepsOthersOffTheDeviceUntilItTimesOut) {
  const auto new_id = [] { return tested_device()->collective()->new_id(); };
  auto lonely = std::async(std::launch::async, join, Membership{new_id(), 0, 2, 0});
  EXPECT_TRUE(eventually([] { return simulator::alive("communicator") == 1; }));
  EXPECT_THAT([&] { join({new_id(), 0, 1, 0}); }, Fails(Code::unavailable, "an earlier join"));
  simulator::time_out_collectives();
  EXPECT_THROW(lonely.get(), Error);
  EXPECT_NO_THROW(join({new_id(), 0, 1, 0}));
}

TEST_F(Npu, EachFailureOfHcclIsATypedError) {
  const auto device = tested_device();
  const Buffer buffer = device->allocate(2);
  const auto communicator = join({device->collective()->new_id(), 0, 1, 0});
  simulator::inject({simulator::Fault::join});
  simulator::inject({simulator::Fault::broadcast});
  EXPECT_THAT([&] { join({device->collective()->new_id(), 0, 1, 0}); },
              Fails(Code::unavailable, "HCCL cannot join"));
  const Broadcast one{{buffer.get(), 2}, 0};
  EXPECT_THAT([&] { communicator->broadcast({{one, one}}, {}); },
              Fails(Code::unavailable, "broadcast"));
  EXPECT_EQ(simulator::total("broadcast"), 1);
}

}  // namespace
}  // namespace rollcast::npu
