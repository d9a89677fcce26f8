// Recovering from faults, and draining. tests/e2e/test_faults.py freezes and cuts off processes.
#include <atomic>
#include <future>

#include "proto/transport/watchdog.h"
#include "proto/wire/wire.h"
#include "tests/coordinator/cluster/fake_worker.h"
#include "tests/coordinator/cluster/rig.h"

namespace shoal::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

GenerationRequest long_request() { return request(40, 200); }

// For a FakeWorker that loads and runs steps.
void answer_with_token(Token token, const v1::Command& command, v1::Report& report) {
  if (command.has_load()) report.mutable_loaded();
  if (command.has_report_usage()) report.mutable_usage();
  if (!command.has_step()) return;
  report.mutable_step_result()->set_number(command.step().number());
  report.mutable_step_result()->add_samples()->set_token(token);
}

TEST(Watchdog, FindsSilenceInFiveTicksButNotWhileItsOwnThreadIsAway) {
  EventLoop loop({});
  int ticks = 0;
  Watchdog watchdog(loop, 120ms, [&] { ++ticks; });
  while (ticks < 8) {
    std::this_thread::sleep_for(2 * watchdog.interval());
    loop.poll();
  }
  EXPECT_FALSE(watchdog.silent());

  while (!watchdog.silent()) loop.wait();
  EXPECT_GE(ticks, 8 + 5);
  watchdog.hear();
  EXPECT_FALSE(watchdog.silent());
}

TEST(Grace, GrowsWithTheWeightsUpToTheRecoveryTimeout) {
  FaultOptions faults{.grace_period = 2s, .grace_per_gb = 500ms, .recovery_timeout = 30s};
  EXPECT_EQ(faults.grace_for(0), 2s);
  EXPECT_EQ(faults.grace_for(20'000'000'000), 12s);
  EXPECT_EQ(faults.grace_for(500'000'000'000), 30s);
  faults.grace_period = 40s;
  EXPECT_EQ(faults.grace_for(1'000'000'000), 40s);
}

TEST(Grace, SparesTheSurvivorsALoadIfTheWorkerReturnsInTime) {
  Rig rig(tiny_moe(), 2);
  // An hour or so, for these few megabytes.
  rig.options.faults = {.grace_period = 0s, .grace_per_gb = 200h, .recovery_timeout = 1h};
  const Answer expected = ask(rig.ready(), request(5, 3));
  const std::string address = rig.options.workers[1];
  rig.workers[1].reset();
  wait_for_detail(*rig.cluster, "waiting for worker " + address + " to return");
  EXPECT_TRUE(rig.cluster->status().ready);
  EXPECT_TRUE(rig.cluster->status().recovering);

  Asking asking(*rig.cluster, request(5, 3));
  rig.workers[1] = start_worker({.listen = address}, rig.cache);
  EXPECT_EQ(asking.answer().tokens, expected.tokens);
  const ClusterStatus status = rig.cluster->status();
  EXPECT_EQ(status.epoch, 2U);
  EXPECT_EQ(status.recoveries, 1U);
  EXPECT_FALSE(status.recovering);
  EXPECT_EQ(status.workers[0].loads, 1U);
}

// The first model's head is its own, and the second's is its embedding.
TEST(Survivors, NeitherReceiveNorReadWhatTheyHoldAndTheOldPlanReturnsWithTheWorker) {
  for (const char* name : {"tiny-qwen35moe", "tiny-qwen3"}) {
    for (const size_t victim : {0, 1}) {
      SCOPED_TRACE(concat(name, " without worker ", victim));
      const TempDir empty;
      Rig rig(test_model(name));
      const auto options_of = [&](size_t index) {
        return WorkerOptions{.model_dir = index == victim ? "" : empty.path()};
      };
      for (const size_t index : {0, 1}) rig.add_worker(options_of(index));
      const Answer expected = ask(rig.ready(), request(5, 3));
      const auto survivor = [&] { return rig.cluster->status().workers[1 - victim]; };
      const Share first_share = survivor().share;

      rig.workers[victim].reset();
      EXPECT_TRUE(ask(*rig.cluster, request(5, 3)).logits == expected.logits);
      uint64_t whole = 0;
      for (const gguf::TensorInfo& tensor : rig.file.tensors()) {
        // The draft head's layer is no part of any share.
        if (!tensor.name.starts_with("blk.8.")) whole += tensor.bytes;
      }
      EXPECT_EQ(survivor().loaded_weight_bytes, whole);
      const uint64_t received = survivor().received_weight_bytes;
      EXPECT_LE(received, std::filesystem::file_size(test_model(name)));

      rig.workers[victim] = start_worker({.listen = rig.options.workers[victim]}, rig.cache);
      wait_until([&] { return count_ready(*rig.cluster) == 2; });
      EXPECT_TRUE(ask(*rig.cluster, request(5, 3)).logits == expected.logits);
      EXPECT_EQ(survivor().share, first_share);
      EXPECT_EQ(survivor().loaded_weight_bytes, whole);
      EXPECT_EQ(survivor().received_weight_bytes, received);
    }
  }
}

// Two workers, either of which alone has room for only 256 tokens of context.
class LessContext : public ::testing::Test {
 protected:
  LessContext() {
    rig_.model.plan.context_tokens = 256;
    rig_.add_worker();
    options_.memory_bytes = rig_.ready().status().workers[0].footprint.total() + 1000;
    rig_.options.workers.clear();
    rig_.model.plan.context_tokens = 0;
    rig_.add_worker(options_);
    options_.listen = rig_.add_worker(options_);
  }

  Rig rig_{tiny_moe()};
  WorkerOptions options_;
  const GenerationRequest large_ = request(300, 100);
};

TEST_F(LessContext, ServesOthersWhileALongRequestWaitsForTheLostWorker) {
  const Answer expected = ask(rig_.ready(), large_);
  Asking asking(*rig_.cluster, large_, Pace::kSlow);
  asking.wait_for_tokens(2);
  rig_.workers.back().reset();
  wait_for_detail(*rig_.cluster, "serving with 256 tokens of context");
  EXPECT_EQ(ask(*rig_.cluster, request(5, 3)).tokens.size(), 3U);
  rig_.workers.back() = start_worker(options_, rig_.cache);
  EXPECT_EQ(asking.answer().tokens, expected.tokens);
}

TEST_F(LessContext, IsAnErrorWhenTheWaitIsOver) {
  rig_.options.faults.recovery_timeout = 500ms;
  Asking asking(rig_.ready(), large_, Pace::kSlow);
  asking.wait_for_tokens(2);
  rig_.workers.back().reset();
  EXPECT_EQ(ask(*rig_.cluster, request(5, 3)).tokens.size(), 3U);
  EXPECT_THAT(asking.answer().error, HasSubstr("waiting for worker " + options_.listen));
  EXPECT_EQ(rig_.cluster->status().context_tokens, 256U);
}

TEST(Drain, AWorkerIsPlannedAroundWithNoGraceAndNoRecovery) {
  Rig rig(tiny_moe(), 2);
  rig.options.faults.grace_period = 1h;
  const Answer expected = ask(rig.ready(), long_request());
  Asking asking(*rig.cluster, long_request(), Pace::kSlow);
  asking.wait_for_tokens(2);
  EXPECT_TRUE(rig.workers[0]->drain(kPatience));
  EXPECT_FALSE(asking.finished());
  EXPECT_EQ(asking.answer().tokens, expected.tokens);
  EXPECT_EQ(rig.cluster->status().epoch, 2U);
  EXPECT_EQ(rig.cluster->status().recoveries, 0U);
}

// The second is heard of while it loads the first one's layers.
TEST(Drain, OfAllWorkersAtOnceLetsTheOpenRequestsEnd) {
  Rig rig(tiny_moe(), 2);
  const Answer expected = ask(rig.ready(), long_request());
  Asking asking(*rig.cluster, long_request(), Pace::kSlow);
  asking.wait_for_tokens(2);
  const auto drain = [&](size_t index) { return rig.workers[index]->drain(kPatience); };
  auto first = std::async(std::launch::async, drain, size_t{0});
  auto second = std::async(std::launch::async, drain, size_t{1});
  wait_until([&] { return count_ready(*rig.cluster) == 0; });
  EXPECT_EQ(asking.answer().tokens, expected.tokens);
  EXPECT_TRUE(first.get());
  EXPECT_TRUE(second.get());
}

TEST(Drain, AWorkerWithNoCoordinatorLeavesAtOnce) {
  EXPECT_TRUE(Rig(tiny_moe(), 1).workers[0]->drain(kPatience));
}

// The fake is listed first, so the real worker measures the link to it, and fails.
TEST(BrokenLink, IsNotHeldAgainstAWorkerWhosePeerHasDied) {
  bool measured = false;
  bool dead = false;
  const FakeWorker peer([&](const v1::Command& command, v1::Report&) {
    // An empty probe after those with ballast is the question whether it is alive.
    if (command.has_probe()) {
      dead = dead || (measured && command.probe().ballast().empty());
      measured = !command.probe().ballast().empty();
    }
    return !dead;
  });
  Rig rig(tiny_moe(), 1);
  rig.options.workers.insert(rig.options.workers.begin(), peer.address());
  rig.model.plan.split = Split::kAuto;
  rig.options.faults.gather_time = 0s;
  rig.options.faults.backoff = 1h;
  EXPECT_EQ(ask(rig.ready(), request(5, 3)).tokens.size(), 3U);
}

TEST(BrokenLink, ThatKeepsBreakingIsAnErrorAndNotRetriedForEver) {
  std::atomic<int> loads = 0;
  const FakeWorker worker([&](const v1::Command& command, v1::Report& report) {
    if (!command.has_load()) return true;
    ++loads;
    report.mutable_fault()->set_cause("no route");
    report.mutable_fault()->set_is_passing(true);
    return true;
  });
  Rig rig(tiny_moe());
  rig.options.workers = {worker.address()};
  EXPECT_THAT([&] { rig.ready(); }, fails_with(concat("worker ", worker.address(), ": no route")));
  EXPECT_EQ(loads, 3);
}

TEST(Recovery, ThatKeepsFailingDoesNotHoldRequestsForEver) {
  std::atomic<bool> crashes = false;
  const FakeWorker worker([&](const v1::Command& command, v1::Report& report) {
    answer_with_token(7, command, report);
    return !crashes || !(command.has_load() || command.has_step());
  });
  Rig rig(tiny_moe());
  rig.options.workers = {worker.address()};
  rig.options.faults.recovery_timeout = 500ms;
  rig.options.faults.backoff = 0s;
  rig.ready();
  crashes = true;
  EXPECT_THAT(ask(*rig.cluster, request(5, 3)).error,
              AllOf(HasSubstr("the cluster cannot serve"), HasSubstr(worker.address())));
}

// It is lost under a request, and again at the end of a load that outlasts the recovery timeout.
TEST(Recovery, WaitsAgainAfterASecondLoss) {
  constexpr auto kTimeout = 2s;
  int steps = 0;
  int loads = 0;
  const FakeWorker worker([&](const v1::Command& command, v1::Report& report) {
    if (command.has_load() && ++loads == 2) {
      std::this_thread::sleep_for(kTimeout + 100ms);
      return false;
    }
    answer_with_token(7, command, report);
    return command.step().number() == 0 || ++steps != 1;
  });
  Rig rig(tiny_moe());
  rig.options.workers = {worker.address()};
  rig.options.faults = {.heartbeat_timeout = 1min,
                        .grace_period = 0s,
                        .recovery_timeout = kTimeout,
                        .backoff = 100ms};
  const Answer answer = ask(rig.ready(), request(5, 1));
  EXPECT_EQ(answer.error, "");
  EXPECT_EQ(answer.tokens, std::vector<Token>{7});
}

TEST(Recovery, FailsARequestThatKeepsCrashingItsWorkerAndServesTheNext) {
  const FakeWorker worker([](const v1::Command& command, v1::Report& report) {
    answer_with_token(7, command, report);
    return command.step().tokens_size() != 13;
  });
  Rig rig(tiny_moe());
  rig.options.workers = {worker.address()};
  rig.options.faults.backoff = 100ms;
  EXPECT_THAT(
      ask(rig.ready(), request(13, 1)).error,
      HasSubstr("4 times in a row while computing this request: worker " + worker.address()));
  EXPECT_EQ(ask(*rig.cluster, request(5, 1)).tokens, std::vector<Token>{7});
}

// Its device fails from some step on, until it is restarted. Step 0 is the warm-up.
struct DeviceFault : ::testing::Test {
  DeviceFault() {
    rig.options.workers = {worker.address()};
    rig.options.faults.backoff = 1h;
    rig.options.restart = [this](const std::string& address) {
      restarted = address == worker.address();
      return true;
    };
  }

  std::atomic<uint64_t> first_bad_step = 1;
  std::atomic<bool> restarted = false;
  FakeWorker worker{[this](const v1::Command& command, v1::Report& report) {
    answer_with_token(7, command, report);
    if (command.has_step() && command.step().number() >= first_bad_step && !restarted) {
      report.mutable_fault()->set_cause("an illegal address");
    }
    return true;
  }};
  Rig rig{tiny_moe()};
};

TEST_F(DeviceFault, RestartsTheWorkerAndLosesNoAnswer) {
  const Answer answer = ask(rig.ready(), request(5, 1));
  EXPECT_EQ(answer.error, "");
  EXPECT_EQ(answer.tokens, std::vector<Token>{7});
  EXPECT_TRUE(restarted);
}

TEST_F(DeviceFault, InTheWarmUpIsAnErrorAndNoRestart) {
  first_bad_step = 0;
  EXPECT_THAT([&] { rig.ready(); }, fails_with("an illegal address"));
  EXPECT_FALSE(restarted);
}

TEST(Versions, AWorkerOfAnotherIsNamedWithBoth) {
  const FakeWorker old([](const v1::Command&, v1::Report& report) {
    report.mutable_welcome()->set_protocol_version(1);
    return true;
  });
  Rig rig(tiny_moe());
  rig.options.workers = {old.address()};
  wait_for_detail(rig.start(), concat(old.address(), " (it speaks protocol version 1, and the ",
                                      "coordinator version ", kProtocolVersion, ")"));
}

}  // namespace
}  // namespace shoal::testing
