// Which models are loaded, in scenes and then in random schedules.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "tests/coordinator/director/household.h"

namespace shoal::testing {
namespace {

using Model = Household::Model;

// Two, which together have room for so many models.
std::vector<Box> boxes_for(double models) {
  const auto whole = static_cast<double>(memory_for(small_model(false), 1024));
  return std::vector(2, Box{.memory = static_cast<uint64_t>(whole * models / 2)});
}

void use(Household& home, size_t model) {
  const Household::Call& call = home.ask(model, request_of(10, 5));
  home.run_for(100);
  EXPECT_TRUE(call.is_answered()) << call.outcome.error;
}

std::vector<bool> loaded(const Household& home) {
  std::vector<bool> result;
  for (size_t model = 0; model < home.worlds.size(); ++model) {
    result.push_back(home.is_loaded(model));
    EXPECT_EQ(home.holds_memory(model), result.back()) << "model " << model;
  }
  return result;
}

TEST(Residency, LoadsOnlyWhatIsAskedForAndKeepsWhatFitsTogether) {
  Household home(boxes_for(2.8), {{}, {}, {}});
  home.run_for(100);
  EXPECT_EQ(loaded(home), std::vector({false, false, false}));
  for (const size_t model : {0, 1, 0, 1}) use(home, model);
  EXPECT_EQ(loaded(home), std::vector({true, true, false}));
  EXPECT_EQ(home.worlds[0].epochs_run + home.worlds[1].epochs_run, 2);
}

TEST(Residency, TheOneThatIsIdleLongestMakesRoom) {
  Household home(boxes_for(2.8), {{}, {}, {}});
  for (const size_t model : {0, 1, 0, 2}) use(home, model);
  EXPECT_EQ(loaded(home), std::vector({true, false, true}));
}

TEST(Residency, AnOpenRequestEndsBeforeItsModelMakesRoom) {
  Household home(boxes_for(1.5), {{}, {}});
  const auto& first = home.ask(0, request_of(10, 900));
  home.run_for(30);
  const auto& second = home.ask(1, request_of(10, 5));
  home.run_for(10);
  const auto& third = home.ask(0, request_of(10, 5));
  home.run_for(2000);
  EXPECT_TRUE(first.is_answered() && second.is_answered() && third.is_answered());
  EXPECT_GT(first.outcome.end, third.arrival);
  EXPECT_GT(second.entry, first.outcome.end);
  EXPECT_GT(third.entry, second.outcome.end);
  EXPECT_EQ(home.unloaded_under_requests, 0);
}

TEST(Residency, AnIdleModelIsUnloadedAfterItsTimeAndComesBack) {
  Household home(
      boxes_for(2.8),
      {{.rules = {.is_pinned = false, .most_idle_time = std::chrono::seconds(300)}}, {}});
  use(home, 1);
  use(home, 0);
  const double end = home.calls.back().outcome.end;
  home.run_until(end + 299);
  EXPECT_EQ(loaded(home), std::vector({true, true}));
  home.run_until(end + 301);
  EXPECT_EQ(loaded(home), std::vector({false, true}));
  use(home, 0);
}

TEST(Residency, APinnedModelStaysAndWhatCannotFitBesideItIsRefused) {
  Household home(boxes_for(1.5), {{.rules = {.is_pinned = true}}, {}});
  home.run_for(100);
  home.residency.unload(0);
  const auto& call = home.ask(1, request_of(10, 5));
  home.run_for(100);
  EXPECT_EQ(call.outcome.finish, FinishReason::kFailed);
  EXPECT_TRUE(call.outcome.error.starts_with("beside the pinned models")) << call.outcome.error;
  EXPECT_EQ(loaded(home), std::vector({true, false}));
  EXPECT_EQ(home.worlds[0].epochs_run, 1);
}

TEST(Residency, AModelThatCanNeverFitUnloadsNoOther) {
  Household home(boxes_for(1.5), {{}, {.context = 1 << 20}});
  use(home, 0);
  const auto& call = home.ask(1, request_of(10, 5));
  home.run_for(100);
  EXPECT_EQ(call.outcome.finish, FinishReason::kFailed);
  EXPECT_EQ(home.residency.failure(1), call.outcome.error);
  EXPECT_EQ(loaded(home), std::vector({true, false}));
}

TEST(Residency, LoadsNoMoreThanItIsAllowed) {
  Household home(boxes_for(8), {{}, {}, {}}, /*most_loaded=*/2);
  for (const size_t model : {0, 1, 2}) use(home, model);
  EXPECT_EQ(loaded(home), std::vector({false, true, true}));
}

TEST(Residency, UnloadingWaitsForOpenRequests) {
  Household home(boxes_for(2.8), {{}, {}});
  const auto& call = home.ask(0, request_of(10, 300));
  home.run_for(30);
  home.residency.unload(0);
  home.run_for(1);
  EXPECT_TRUE(home.is_loaded(0));
  home.run_for(1000);
  EXPECT_TRUE(call.is_answered());
  EXPECT_EQ(loaded(home), std::vector({false, false}));
}

TEST(Residency, OneThatComesToLackAWorkerLetsAnotherRecoverWithoutIt) {
  Household home(boxes_for(2.1), {{}, {.context = 4096, .split = Split::kLayers}});
  const auto& first = home.ask(0, request_of(10, 900));
  home.run_for(30);
  const auto& second = home.ask(1, request_of(10, 5));
  home.run_for(10);
  ASSERT_TRUE(home.worlds[1].director().is_crowded());
  home.kill(1);
  home.run_for(3000);
  EXPECT_TRUE(first.is_answered());
  EXPECT_EQ(second.outcome.finish, FinishReason::kFailed);
}

TEST(Residency, AFirstLoadWaitsForAWorkerThatHadJoinedAndDies) {
  std::vector<Box> boxes = boxes_for(1.5);
  for (Box& box : boxes) box.listed = false;
  Household home(boxes, {{}, {}});
  home.run_for(10);
  const auto& call = home.ask(0, request_of(10, 5));
  home.run_for(5);
  home.kill(1);
  home.run_for(60);
  home.revive(1);
  home.run_for(100);
  EXPECT_TRUE(call.is_answered()) << call.outcome.error;
}

TEST(Residency, AnIdleModelGoesWhenThereIsLessRoomThanThereSeemed) {
  Household home(boxes_for(2.8), {{}, {}});
  use(home, 0);
  const auto& call = home.ask(1, request_of(10, 5));
  for (int second = 0; second < 500; ++second) {
    for (Box& box : home.worlds[1].boxes) box.free_memory = home.holds_memory(0) ? 0 : UINT64_MAX;
    home.run_for(1);
  }
  EXPECT_TRUE(call.is_answered()) << call.outcome.error;
  EXPECT_EQ(loaded(home), std::vector({false, true}));
}

TEST(Residency, AModelForTheStartWaitsHoursForItsWorkers) {
  Household home(boxes_for(1.5), {{.rules = {.is_pinned = false, .starts_loaded = true}}});
  home.kill(1);
  home.run_for(7200);
  EXPECT_TRUE(home.residency.is_starting(0));
  home.revive(1);
  home.run_for(100);
  EXPECT_TRUE(home.is_loaded(0));
}

TEST(Residency, AModelForTheStartThatCannotLoadGivesUpItsPlace) {
  Household home(
      boxes_for(2.8),
      {{.split = Split::kLayers, .rules = {.is_pinned = false, .starts_loaded = true}}, {}},
      /*most_loaded=*/1);
  home.kill(1);
  home.run_for(10);
  const auto& call = home.ask(1, request_of(10, 5));
  home.run_for(1000);
  EXPECT_TRUE(call.is_answered()) << call.outcome.error;
}

// Twenty clients each ask one thing after another of any model, while boxes die and come back.
class BusyHome {
 public:
  explicit BusyHome(uint64_t seed)
      : random_(seed), home_(boxes_for(1.4 + 0.1 * below(20)), random_models(), below(3)) {}

  // Returns how often a model was loaded.
  int run() {
    for (int client = 0; client < kClients; ++client) home_.at(below(60), [this] { ask(3); });
    const uint32_t deaths = below(3);
    for (uint32_t death = 0; death < deaths; ++death) {
      const double time = 200.0 * death + 10 + below(100);
      const size_t box = below(2);
      home_.at(time, [this, box] { home_.kill(box, below(5)); });
      home_.at(time + 1 + below(90), [this, box] { home_.revive(box); });
    }
    home_.run_for(10'000);

    EXPECT_EQ(home_.calls.size(), 3 * kClients);
    for (const Household::Call& call : home_.calls) {
      EXPECT_TRUE(call.is_answered()) << "from " << call.arrival << ": " << call.outcome.error;
      // A turn of each other model and its own, and the outages.
      EXPECT_LT(call.entry - call.arrival, 100.0 * (home_.worlds.size() + deaths));
    }
    EXPECT_TRUE(deaths > 0 || home_.unloaded_under_requests == 0);
    int loads = 0;
    for (const World& world : home_.worlds) loads += world.epochs_run;
    return loads;
  }

 private:
  static constexpr int kClients = 20;

  uint32_t below(uint32_t bound) { return static_cast<uint32_t>(random_() % bound); }

  std::vector<Model> random_models() {
    std::vector<Model> models(2 + below(3));
    for (Model& model : models) {
      model.context = below(2) * 1024;
      if (below(4) == 0) model.rules.most_idle_time = std::chrono::seconds(below(30));
    }
    return models;
  }

  void ask(int times) {
    if (times == 0) return;
    home_.ask(below(home_.worlds.size()), request_of(1 + below(20), 1 + below(8), random_()),
              [this, times] { ask(times - 1); });
  }

  std::mt19937_64 random_;
  Household home_;
};

// SHOAL_TEST_SEED=N begins with that schedule.
TEST(Residency, NoClientFailsOrStarvesInRandomSchedules) {
  constexpr uint64_t kSchedules = 100;
  const char* given = std::getenv("SHOAL_TEST_SEED");  // NOLINT(concurrency-mt-unsafe): one thread
  const uint64_t first = given == nullptr ? 0 : std::stoull(given);
  uint64_t took_turns = 0;
  for (uint64_t seed = first; seed < first + kSchedules && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    took_turns += BusyHome(seed).run() > 8 ? 1 : 0;
  }
  EXPECT_GT(took_turns, kSchedules / 4);
}

}  // namespace
}  // namespace shoal::testing
