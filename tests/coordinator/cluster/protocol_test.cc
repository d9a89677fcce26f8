// Workers driven message by message: plans that the planner may never pick, and bad messages.
#include <deque>
#include <random>

#include "coordinator/cluster/deployment.h"
#include "coordinator/planner/tensor_split.h"
#include "engine/model/footprint.h"
#include "proto/wire/wire.h"
#include "tests/coordinator/cluster/rig.h"

namespace shoal::testing {
namespace {

using ::testing::HasSubstr;

constexpr uint64_t kSession = 77;
constexpr uint64_t kEpoch = 5;
constexpr Capacity kCapacity{8, 8, 16, 4, CacheType::kF32, CacheType::kF32};

// Of tiny-qwen35moe.
constexpr uint32_t kLayers = 8;
constexpr uint32_t kExperts = 13;
constexpr int kWidth = 128;
constexpr int kUsed = 4;

// A stage's layers, and the workers among which its experts are dealt: the owner first.
struct Cut {
  uint32_t first_layer, end_layer;
  std::vector<size_t> holders;
  bool are_partners = false;  // with equal portions, in place of experts of their own
};

Plan plan_of(size_t workers, const std::vector<Cut>& cuts) {
  Plan plan{.shares = std::vector<Share>(workers),
            .footprints = std::vector<Footprint>(workers),
            .pipeline = {.capacity = kCapacity}};
  for (const Cut& cut : cuts) {
    Stage& stage = plan.stages.emplace_back(Stage{cut.holders[0], cut.first_layer, cut.end_layer});
    if (cut.are_partners) {
      const ModelLayout layout = read_layout(gguf::File(test_model("tiny-qwen35moe")));
      for (const Portion& portion :
           planning::deal_portions(layout, std::vector(cut.holders.size(), 1.0))) {
        const size_t worker = cut.holders[stage.partners.size()];
        stage.partners.push_back({worker, portion});
        plan.shares[worker] =
            share_of_layers(layout.config, cut.first_layer, cut.end_layer, portion);
      }
      stage.least_overlapped_tokens = 2;
      continue;
    }
    plan.shares[stage.owner].first_layer = cut.first_layer;
    plan.shares[stage.owner].end_layer = cut.end_layer;
    for (const size_t holder : cut.holders) stage.holdings.push_back({.worker = holder});
    for (uint32_t layer = cut.first_layer; layer < cut.end_layer; ++layer) {
      for (uint32_t expert = 0; expert < kExperts; ++expert) {
        const size_t holder = cut.holders[(expert + layer) % cut.holders.size()];
        plan.shares[holder].experts[layer].push_back(expert);
      }
    }
  }
  return plan;
}

// A whole sequence in a slot and a page of its own.
v1::Step step_of(uint64_t number) {
  const auto place = static_cast<uint32_t>(number % 8);
  const Batch batch{.tokens = request(9, 0, number).prompt,
                    .segments = {{.slot = place, .length = 9, .outputs = 1, .pages = {place}}}};
  return to_wire(number, batch, std::vector<SampleRequest>{{.all_logits = true}});
}

// Plays the coordinator, with a plan made by hand.
class Driver {
 public:
  Driver(size_t count, const std::vector<Cut>& cuts, const Capacity& capacity = kCapacity)
      : rig(test_model("tiny-qwen35moe"), count) {
    auto placement = std::make_shared<Placement>(Placement{.plan = plan_of(count, cuts)});
    placement->plan.pipeline.capacity = capacity;
    v1::Hello hello;
    hello.set_protocol_version(kProtocolVersion);
    hello.set_session(kSession);
    hello.set_heartbeat_timeout_ms(rig.options.faults.heartbeat_timeout.count());
    for (const std::string& address : rig.options.workers) {
      placement->workers.push_back({.name = address});
      workers_[address] = std::make_shared<cluster::RemoteWorker>(
          loop, hello, rig.options.faults, WorkerStatus{.address = address},
          [this](cluster::RemoteWorker& worker, v1::Report& report) {
            if (!deployment_->running()) return deployment_->receive(worker, report);
            reports_.push_back(report);
          });
    }
    deployment_.emplace(cluster::Transfer::Context{loop, rig.options.security, layout_, sender_},
                        picks_, director::Attempt{kEpoch, placement}, workers_);
    run_until([&] { return deployment_->running() || deployment_->setback(); });
    if (deployment_->setback()) fail(deployment_->setback()->cause);
  }

  void run_until(const std::function<bool()>& condition) {
    const Clock::time_point deadline = Clock::now() + kPatience;
    while (!condition()) {
      if (Clock::now() > deadline) fail("waited in vain");
      loop.wait(deadline);
    }
  }

  void send(const v1::Command& command) { workers_.at(rig.options.workers[0])->send(command); }

  void send(const v1::Step& step, uint64_t epoch = kEpoch) {
    v1::Command command;
    command.set_epoch(epoch);
    *command.mutable_step() = step;
    send(command);
  }

  v1::Report next_report() {
    run_until([&] { return !reports_.empty(); });
    v1::Report report = reports_.front();
    reports_.pop_front();
    return report;
  }

  std::vector<float> next_logits() {
    const v1::StepResult result = next_report().step_result();
    if (result.samples_size() != 1) fail("the step failed: ", result.error());
    return from_wire(result.samples(0)).logits;
  }

  Rig rig;
  EventLoop loop{{}};

 private:
  const ModelLayout layout_ = read_layout(rig.file);
  const cluster::WeightSender sender_{rig.file, rig.cache.path()};
  ExpertPicks picks_;
  cluster::Sessions workers_;
  std::optional<cluster::Deployment> deployment_;
  std::deque<v1::Report> reports_;
};

const std::vector<Cut> kWhole = {{0, kLayers, {0}}};

TEST(Exchange, StagesWithHostsOrPartnersMatchOneWorkerWithManyStepsInFlight) {
  constexpr uint64_t kSteps = 24;
  Driver whole(1, kWhole);
  std::vector<std::vector<float>> expected;
  for (uint64_t number = 1; number <= kSteps; ++number) {
    whole.send(step_of(number));
    expected.push_back(whole.next_logits());
  }

  const std::vector<std::pair<size_t, std::vector<Cut>>> plans = {
      {2, {{0, 4, {0, 1}}, {4, 8, {1, 0}}}},                            // each hosts the other's
      {3, {{0, 3, {0, 2}}, {3, 8, {1, 2}}}},                            // a third hosts for both
      {5, {{0, 3, {0, 1, 2}, true}, {3, 8, {4, 3}, true}}},             // two teams of partners
      {3, {{0, 2, {0, 1, 2}}, {2, 5, {1, 2, 0}}, {5, 8, {2, 0, 1}}}}};  // all host for all
  for (const auto& [count, cuts] : plans) {
    Driver driver(count, cuts);
    for (uint64_t number = 1; number <= kSteps; ++number) driver.send(step_of(number));
    for (const std::vector<float>& logits : expected) {
      EXPECT_LT(largest_difference(driver.next_logits(), logits), 0.001);
    }
  }
}

TEST(Protocol, StaleStepsAreDropped) {
  Driver driver(1, kWhole);
  driver.send(step_of(1), kEpoch - 1);
  driver.send(step_of(2), kEpoch + 1);
  for (const uint64_t number : {4, 4, 3, 5}) driver.send(step_of(number));
  EXPECT_EQ(driver.next_report().step_result().number(), 4U);
  EXPECT_EQ(driver.next_report().step_result().number(), 5U);
}

TEST(Protocol, ABadStepGetsAnErrorAndTheNextOneRuns) {
  using Spoil = std::function<void(v1::Step&)>;
  const std::vector<std::pair<std::string, Spoil>> cases = {
      {"0 tokens", [](v1::Step& step) { step.clear_tokens(); }},
      {"token -1", [](v1::Step& step) { step.set_tokens(0, -1); }},
      {"slot 8", [](v1::Step& step) { step.mutable_segments(0)->set_slot(8); }},
      {"page 8", [](v1::Step& step) { step.mutable_segments(0)->set_pages(0, 8); }},
      {"too few pages", [](v1::Step& step) { step.mutable_segments(0)->set_position(~0U); }},
      {"cover 8", [](v1::Step& step) { step.mutable_segments(0)->set_length(8); }},
      {"0 samples", [](v1::Step& step) { step.clear_samples(); }},
      {"1 activations", [](v1::Step& step) { step.add_activations(1); }}};
  Driver driver(2, {{0, 4, {0}}, {4, 8, {1}}});
  uint64_t number = 0;
  for (const auto& [cause, spoil] : cases) {
    v1::Step step = step_of(++number);
    spoil(step);
    driver.send(step);
    EXPECT_THAT(driver.next_report().step_result().error(), HasSubstr(cause));
    driver.send(step_of(++number));
    EXPECT_FALSE(driver.next_logits().empty());
  }

  v1::Step step = step_of(++number);
  step.mutable_samples(0)->add_biased_tokens(1 << 30);
  step.mutable_samples(0)->add_biases(0);
  driver.send(step);
  EXPECT_THAT(driver.next_report().step_result().samples().at(0).error(),
              HasSubstr("layers 4 to 7"));
}

TEST(Protocol, AStepWithTooManyOutputsIsRefusedBeforeItsMasksAreUnpacked) {
  Driver driver(1, {{0, kLayers, {0}}});
  v1::Step step = step_of(1);
  step.mutable_segments(0)->set_outputs(1000);
  while (step.samples_size() < 1000) step.add_samples()->mutable_allowed()->set_words(~0U);
  driver.send(step);
  EXPECT_THAT(driver.next_report().step_result().error(), HasSubstr("asks for 1000 outputs"));
}

TEST(Protocol, StepsWithRandomBytesChangedAreAllAnswered) {
  Driver driver(4, {{0, 2, {0, 1}}, {2, 4, {1}}, {4, 8, {2, 3}, true}});
  std::mt19937 random(1);
  for (uint64_t number = 1; number <= 300;) {
    std::string bytes = step_of(number).SerializeAsString();
    for (int i = 0; i < 2; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    v1::Step step;
    if (!step.ParseFromString(bytes)) continue;
    step.set_number(number);
    driver.send(step);
    ASSERT_EQ(driver.next_report().step_result().number(), number++);
  }
}

TEST(Protocol, ABadExpertCallGetsAnErrorAndAStrangersLinkIsClosed) {
  Driver driver(2, {{0, kLayers, {0, 1}}});
  std::optional<v1::PartialSums> sums;
  bool ended = false;
  const PeerStream::Ptr link = driver.loop.dial_peer(driver.rig.options.workers[1]);
  link->on_message = [&](v1::PeerMessage& message) { sums = message.sums(); };
  link->on_end = [&](const std::string&) { ended = true; };
  const auto send = [&](const std::function<void(v1::PeerMessage&, v1::ExpertCall&)>& change) {
    v1::PeerMessage message;
    message.set_session(kSession);
    message.set_epoch(kEpoch);
    v1::ExpertCall& call = *message.mutable_expert_call();
    for (int i = 0; i < kWidth; ++i) call.add_inputs(1);
    for (int i = 0; i < kUsed; ++i) call.add_experts(i);
    for (int i = 0; i < kUsed; ++i) call.add_weights(0.25F);
    change(message, call);
    link->send(message);
  };
  const auto answer = [&] {
    driver.run_until([&] { return sums.has_value(); });
    return *std::exchange(sums, std::nullopt);
  };

  send([](auto&, auto& call) { call.set_layer(99); });
  EXPECT_THAT(answer().error(), HasSubstr("layer 99"));
  send([](auto&, auto& call) { call.set_experts(0, kExperts); });
  EXPECT_THAT(answer().error(), HasSubstr("expert 13"));
  send([](auto&, auto& call) { call.add_inputs(0); });
  EXPECT_THAT(answer().error(), HasSubstr("129 activations"));
  send([](auto&, auto& call) { call.add_weights(0); });
  EXPECT_THAT(answer().error(), HasSubstr("5 weights"));

  send([](auto& message, auto& call) {
    message.set_epoch(kEpoch - 1);
    call.set_layer(99);
  });
  send([](auto&, auto&) {});
  EXPECT_EQ(answer().rows_size(), kWidth);

  send([](auto& message, auto&) { message.set_session(kSession + 1); });
  driver.run_until([&] { return ended; });
  EXPECT_FALSE(sums);
}

TEST(Protocol, APartnersBadSumsFailOnlyTheirStep) {
  Driver driver(3, {{0, kLayers, {0, 1, 2}, true}});
  driver.send(step_of(1));
  const std::vector<float> expected = driver.next_logits();
  const PeerStream::Ptr link = driver.loop.dial_peer(driver.rig.options.workers[1]);
  bool echoed = false;
  link->on_message = [&](v1::PeerMessage&) { echoed = true; };

  using Spoil = std::function<void(v1::PartialSums&)>;
  const std::vector<std::pair<std::string, Spoil>> cases = {
      {"0 terms where", [](v1::PartialSums&) {}},
      {"out of turn", [](v1::PartialSums& sums) { sums.set_layer(7); }},
      {"its device failed", [](v1::PartialSums& sums) { sums.set_error("its device failed"); }}};
  for (uint64_t number = 8; const auto& [cause, spoil] : cases) {
    v1::PeerMessage message;
    message.set_session(kSession);
    message.set_epoch(kEpoch);
    message.mutable_sums()->set_step(number);
    spoil(*message.mutable_sums());
    for (const uint32_t sender : {99, 1, 2}) {
      message.mutable_sums()->set_sender(sender);
      link->send(message);
    }
    message.mutable_probe();
    link->send(message);
    driver.run_until([&] { return std::exchange(echoed, false); });

    driver.send(step_of(number));
    EXPECT_THAT(driver.next_report().step_result().error(), HasSubstr(cause));
    v1::Step again = step_of(1);
    again.set_number(number + 1);
    driver.send(again);
    EXPECT_EQ(driver.next_logits(), expected);
    number += 2;
  }
}

TEST(Protocol, AnEarlyAnswerHasTheUrgentGuessesAndTheWholeOneFollows) {
  Capacity capacity = kCapacity;
  capacity.draft_tokens = 3;
  capacity.mtp = true;
  Driver driver(2, {{0, 4, {0}}, {4, 8, {1}}}, capacity);
  v1::Step step = step_of(1);
  step.mutable_segments(0)->set_drafts(3);
  step.set_urgent_guesses(1);
  driver.send(step);
  const v1::StepResult early = driver.next_report().step_result();
  const v1::StepResult whole = driver.next_report().step_result();
  EXPECT_TRUE(early.is_early());
  EXPECT_FALSE(whole.is_early());
  EXPECT_EQ(early.number(), 1U);
  EXPECT_EQ(whole.stage_seconds_size(), 2);
  ASSERT_EQ(whole.samples().at(0).drafts_size(), 3);
  EXPECT_EQ(early.samples().at(0).token(), whole.samples(0).token());
  EXPECT_THAT(early.samples(0).drafts(), ::testing::ElementsAre(whole.samples(0).drafts(0)));
}

TEST(Protocol, TheHeadGuessesAheadOnlyWhereAStepAllowsIt) {
  Capacity capacity = kCapacity;
  capacity.draft_tokens = 1;
  capacity.mtp = true;
  Driver driver(2, {{0, 4, {0}}, {4, 8, {1}}}, capacity);
  v1::Step prompt = step_of(1);
  prompt.mutable_segments(0)->set_drafts(1);
  driver.send(prompt);
  v1::StepResult result = driver.next_report().step_result();
  for (uint32_t position = 9; const bool allowed : {true, false}) {
    const Batch batch{.tokens = {result.samples().at(0).token()},
                      .segments = {{.slot = 1,
                                    .position = position++,
                                    .length = 1,
                                    .outputs = 1,
                                    .pages = {1},
                                    .drafts = 1}},
                      .guesses_ahead = allowed};
    driver.send(to_wire(result.number() + 1, batch, std::vector<SampleRequest>(1)));
    result = driver.next_report().step_result();
    EXPECT_EQ(result.guessed_ahead(), allowed);
    EXPECT_EQ(result.samples().at(0).drafts_size(), 1);
  }
}

TEST(Protocol, ALoadThatCannotWorkIsAFault) {
  Driver driver(2, {{0, 4, {0, 1}}, {4, 8, {1}}});
  const auto fault_of_load = [&](const std::function<void(v1::Load&)>& fill) {
    v1::Command command;
    command.set_epoch(kEpoch);
    fill(*command.mutable_load());
    driver.send(command);
    return driver.next_report().fault().cause();
  };
  const auto add_host = [&](v1::Load& load, const Share& share) {
    v1::Load::ExpertHost& host = *load.add_expert_hosts();
    host.set_address(driver.rig.options.workers[1]);
    *host.mutable_share() = to_wire(share);
  };
  const Share rest = plan_of(2, {{0, 4, {0, 1}}}).shares[1];
  EXPECT_THAT(fault_of_load([](v1::Load&) {}), HasSubstr("has no host"));
  EXPECT_THAT(fault_of_load([&](v1::Load& load) { add_host(load, {0, 0, {{0, {0}}}}); }),
              HasSubstr("two hosts"));
  EXPECT_THAT(fault_of_load([&](v1::Load& load) { add_host(load, {0, 0, {{0, {99}}}}); }),
              HasSubstr("no expert 99"));
  EXPECT_THAT(fault_of_load([&](v1::Load& load) { add_host(load, rest); }),
              HasSubstr("next stage"));

  v1::Command command;
  command.set_epoch(kEpoch + 1);
  command.mutable_prepare();
  driver.send(command);
  EXPECT_THAT(driver.next_report().fault().cause(), HasSubstr("cache type"));
}

TEST(Protocol, AnotherVersionIsRefusedWithBothNamed) {
  Rig rig(test_model("tiny-qwen35moe"), 1);
  EventLoop loop({});
  std::optional<std::string> refusal;
  const WorkerStream::Ptr stream = loop.dial_worker(rig.options.workers[0]);
  stream->on_message = [&](v1::Report& report) { refusal = report.welcome().refusal(); };
  v1::Command command;
  command.mutable_hello()->set_protocol_version(999);
  stream->send(command);
  while (!refusal) loop.wait();
  EXPECT_THAT(*refusal, HasSubstr(concat("version ", kProtocolVersion)));
  EXPECT_THAT(*refusal, HasSubstr("version 999"));
  EXPECT_TRUE(rig.ready().status().ready);
}

}  // namespace
}  // namespace shoal::testing
