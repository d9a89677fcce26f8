#include <limits>
#include <thread>

#include "proto/transport/address.h"
#include "proto/transport/event_loop.h"
#include "proto/transport/link_probe.h"
#include "proto/wire/wire.h"
#include "tests/support/support.h"

namespace shoal {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;

TEST(Address, ReadsAndWritesEachKindOfHost) {
  for (const char* text : {"10.0.0.1:80", "[::1]:65535", "worker-0.shoal.svc:0"}) {
    EXPECT_EQ(parse_address(text).text(), text);
  }
  EXPECT_EQ(parse_address("[::1]:7").host, "::1");
  EXPECT_EQ(parse_address("box:7070").port, 7070);
}

TEST(Address, QuotesWhatIsNotOne) {
  for (const char* text : {"", "box", "box:", ":80", "box:65536", "box:-1", "box:80x", "::1:80",
                           "[box]:80", "http://box:80", "a b:80"}) {
    EXPECT_THAT([&] { parse_address(text); }, fails_with(concat("'", text, "' is not")));
  }
}

TEST(Address, KnowsLoopback) {
  for (const char* text : {"127.0.0.1:1", "127.9.8.7:1", "[::1]:1", "localhost:1"}) {
    EXPECT_TRUE(parse_address(text).is_loopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "128.0.0.1:1", "127.0.0.1.example:1"}) {
    EXPECT_FALSE(parse_address(text).is_loopback()) << text;
  }
}

TEST(Address, ResolvesToOneFamily) {
  EXPECT_THAT(resolve_host("localhost"), ::testing::Each("127.0.0.1"));
  EXPECT_FALSE(resolve_host("localhost").empty());
}

TEST(Wire, KeepsEveryFieldOfAStep) {
  using enum CacheCommand::Kind;
  const Batch batch{
      .tokens = {5, 6, 7},
      .segments = {{3, 40, 2, 1, {9, 8}, 5, 6, 7, {{41, 2}, {42, 0}}}, {1, 0, 1, 0, {4}}},
      .commands = {{kRestore, 1, 2, 3}, {kCopyPage, 4, 5}, {kSave, 6, 7, 8}}};
  const SampleRequest request{.params = {0.5F,
                                         7,
                                         0.9F,
                                         0.1F,
                                         0.2F,
                                         0.3F,
                                         1.1F,
                                         12,
                                         UINT64_MAX,
                                         {{3, -std::numeric_limits<float>::infinity()}}},
                              .position = 42,
                              .recent = {1, 2},
                              .logprobs = true,
                              .top_logprobs = 5,
                              .all_logits = true,
                              .bias_of_slot = 0,
                              .recent_continues = true};
  const v1::Step step = to_wire(11, batch, std::vector{request});
  EXPECT_EQ(step.number(), 11U);
  EXPECT_EQ(from_wire(step), batch);
  EXPECT_EQ(from_wire(step.samples(0)), request);
}

TEST(Wire, KeepsMasksAndShortensTheUsualOnes) {
  const auto bytes_sent = [](uint64_t usual_word) {
    SampleRequest request{.allowed = TokenMask(3880, usual_word)};
    for (const size_t word : {0, 1, 700, 3879}) request.allowed[word] ^= 0x8000000000000101U;
    const v1::Step step = to_wire(1, {}, std::vector{request});
    EXPECT_EQ(from_wire(step.samples(0)), request);
    return step.samples(0).allowed().ByteSizeLong();
  };
  EXPECT_LT(bytes_sent(0), 40U);
  EXPECT_LT(bytes_sent(UINT64_MAX), 40U);
  EXPECT_LT(bytes_sent(0x5555555555555555U), 3880U * 8 + 10);
}

TEST(Wire, RefusesAMalformedMask) {
  v1::SampleRequest request;
  request.mutable_allowed()->set_words(UINT32_MAX);
  EXPECT_THAT([&] { from_wire(request); }, fails_with("too long"));
  request.mutable_allowed()->set_words(1);
  request.mutable_allowed()->add_exceptions(64);
  EXPECT_THAT([&] { from_wire(request); }, fails_with("token 64"));
}

TEST(Wire, KeepsEveryFieldOfAShareAndASample) {
  const Share share{2, 4, {{2, {0, 5}}, {7, {1}}}};
  const Capacity capacity{1, 2, 3, 4, CacheType::kF32, CacheType::kQ8_0, 5, 6, true};
  const Sample sample{9, -0.5F, {{9, -0.5F}, {2, -3}}, {1, 2, 3}};
  EXPECT_EQ(from_wire(to_wire(share)), share);
  EXPECT_EQ(from_wire(to_wire(capacity)), capacity);
  EXPECT_EQ(from_wire(to_wire(sample)), sample);
}

TEST(LinkProbe, TakesTwoSlowProbesToCallALinkSlow) {
  constexpr std::chrono::milliseconds kDelay{60};
  LinkProbe probe;
  while (probe.next().value().ballast().empty()) {
  }
  std::this_thread::sleep_for(kDelay);
  ASSERT_TRUE(probe.next());
  std::this_thread::sleep_for(kDelay);
  EXPECT_FALSE(probe.next());
}

TEST(EventLoop, RunsPostedTasksInOrder) {
  EventLoop loop({});
  std::vector<int> ran;
  const std::jthread poster([&] {
    for (int i = 0; i < 1000; ++i) loop.post([&ran, i] { ran.push_back(i); });
  });
  while (ran.size() < 1000) loop.wait();
  EXPECT_TRUE(std::ranges::is_sorted(ran));
}

TEST(EventLoop, DeliversABurstInOrderAndThenTheEnd) {
  EventLoop loop({});
  JoinerStream::Ptr accepted;
  std::vector<std::string> heard;
  const Address address =
      loop.listen_as_coordinator({"127.0.0.1", 0}, [&](JoinerStream::Ptr stream) {
        accepted = std::move(stream);
        accepted->on_message = [&](v1::JoinRequest& request) {
          heard.push_back(request.address());
        };
        accepted->on_end = [&](const std::string&) { accepted.reset(); };
      });
  RosterStream::Ptr dialled = loop.dial_coordinator(address.text());
  for (const char* word : {"a", "b", "c"}) {
    v1::JoinRequest request;
    request.set_address(word);
    dialled->send(request);
  }
  while (heard.size() < 3) loop.wait();
  EXPECT_THAT(heard, ElementsAre("a", "b", "c"));
  EXPECT_EQ(accepted->peer_host(), "127.0.0.1");
  dialled.reset();
  while (accepted) loop.wait();
}

TEST(EventLoop, RefusesPlainTextOffLoopbackAndAPortInUse) {
  const auto listen = [](EventLoop& loop, const Address& address) {
    return loop.listen_as_coordinator(address, [](JoinerStream::Ptr) {});
  };
  EventLoop exposed({});
  EXPECT_THAT([&] { listen(exposed, {"0.0.0.0", 0}); }, fails_with("--insecure"));
  EventLoop first({});
  EventLoop second({});
  const Address taken = listen(first, {"127.0.0.1", 0});
  EXPECT_THAT([&] { listen(second, taken); }, fails_with("cannot listen on " + taken.text()));
}

}  // namespace
}  // namespace shoal
