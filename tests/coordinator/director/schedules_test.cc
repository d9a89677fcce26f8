// The director, the planner and the scheduler through random schedules of the faults that homes
// have.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include "tests/coordinator/director/world.h"
#include "tests/coordinator/planner/shapes.h"

namespace shoal::testing {
namespace {

using director::Setback;

// The default recovery timeout, less the time for a machine to be dialled and measured.
constexpr double kLongestBurst = 595;
constexpr double kCalm = 900;

// What the schedules came to, so that a test can see that they prove something.
struct Tally {
  int answered = 0;
  int answered_after_minutes = 0;
  int reached_the_context = 0;
  int failed = 0;
  int served_with_less_context = 0;
  int saw_probation = 0;
  int saw_slowness = 0;
  std::map<Setback::Kind, int> setbacks;
};

// Faults come in bursts, with calm between. Each may do lasting harm. In a harsh schedule the last
// also outlasts the recovery timeout.
class RandomSchedule {
 public:
  explicit RandomSchedule(uint64_t seed)
      : random_(seed),
        layout_(small_model(one_in(8))),
        plan_(small_plan(one_in(2) ? 1024 : 0, one_in(3) ? Split::kAuto : Split::kLayers)),
        world_(layout_, random_boxes(), plan_) {
    world_.times_steps = seed % 50 == 5;
  }

  void run(Tally& tally) {
    world_.load_seconds = between(1, 60);
    world_.run_until(300);
    ASSERT_TRUE(world_.director().outlook().ready) << world_.director().outlook().detail;
    first_context_ = world_.director().outlook().full_context;

    if (one_in(3)) burst_and_calm(/*harsh=*/false, tally);
    burst_and_calm(/*harsh=*/one_in(5), tally);
    check_at_rest();
    for (const auto& [kind, count] : world_.setbacks) tally.setbacks[kind] += count;
  }

 private:
  double between(double least, double most) {
    return std::lerp(least, most, static_cast<double>(random_() >> 11) * 0x1p-53);
  }
  uint32_t below(uint64_t bound) { return static_cast<uint32_t>(random_() % bound); }
  bool one_in(uint64_t count) { return below(count) == 0; }

  // Enough for the whole model and context; for the model and part of it; or for half the model.
  uint64_t random_memory() {
    const uint32_t kind = below(3);
    const uint64_t whole = memory_for(layout_, kind == 1 ? 256 * (1 + below(2)) : 1024);
    return kind == 2 ? whole / 10 * 7 : whole;
  }

  std::vector<Box> random_boxes() {
    std::vector<Box> boxes(2 + below(2));
    for (Box& box : boxes) {
      box = {.memory = random_memory(),
             .tells_disk = one_in(2),
             .speed = between(1, 2),
             .misreading = between(0.7, 1)};
      if (one_in(4)) box.disk = file_bytes(layout_) / 10 * 7;
    }
    // One that may join later, and may be too small to be of use.
    if (plan_.split == Split::kAuto || boxes.size() == 2) {
      boxes.push_back({.memory = one_in(2) ? random_memory() : 1000, .up = false, .listed = false});
    }
    return boxes;
  }

  void burst_and_calm(bool harsh, Tally& tally) {
    const size_t first = world_.outcomes.size();
    usual_boxes_ = world_.boxes;
    burst(harsh ? between(700, 2000) : between(30, kLongestBurst), tally);
    const size_t before_calm = world_.outcomes.size();
    world_.run_until(world_.now + kCalm);
    world_.submit(request_of(10, 3));
    world_.finish_requests();
    for (size_t index = first; index < world_.outcomes.size(); ++index) {
      SCOPED_TRACE(concat("request ", index));
      check(world_.outcomes[index], /*may_time_out=*/harsh && index < before_calm, tally);
    }
  }

  void burst(double length, Tally& tally) {
    const double start = world_.now;
    const double end = start + length;
    for (uint32_t count = 1 + below(4); count > 0; --count) {
      world_.at(between(start, std::min(end, start + 100)),
                [this] { world_.submit(random_request()); });
    }
    for (uint32_t count = 1 + below(5); count > 0; --count) {
      const double from = between(start, one_in(2) ? end : std::min(end, start + 100));
      const size_t box = below(world_.boxes.size());
      if (usual_boxes_[box].up) {
        add_fault(box, from, one_in(3) ? end : between(from, end));
      } else if (!usual_boxes_[box].listed) {
        // Workers that suffice must be there in time, so a machine comes only in the first burst.
        if (start < kCalm) world_.at(from, [this, box] { world_.revive(box); });
      }
    }
    bool less_context = false;
    bool probation = false;
    bool slowness = false;
    while (world_.now < end) {
      world_.run_until(std::min(end, world_.now + 15));
      const director::Director& director = world_.director();
      less_context |=
          director.may_step() && director.served().placement->context() < first_context_;
      probation |= director.crew().any(director::Member::State::kOnProbation);
      slowness |= std::ranges::any_of(director.crew().candidates(),
                                      [](const auto& each) { return each.slowdown > 1; });
    }
    tally.served_with_less_context += less_context ? 1 : 0;
    tally.saw_probation += probation ? 1 : 0;
    tally.saw_slowness += slowness ? 1 : 0;
    heal();
  }

  GenerationRequest random_request() {
    const uint32_t prompt = one_in(2) ? 200 + below(800) : 1 + below(60);
    const bool to_the_end = prompt > 950 && one_in(2);
    return request_of(std::min(prompt, first_context_ - 1), to_the_end ? UINT32_MAX : 1 + below(80),
                      random_());
  }

  // From `start` until `end`, and never beyond.
  void add_fault(size_t box, double start, double end) {
    const auto outage = [this, box](double from, double until) {
      world_.at(from, [this, box] { world_.kill(box, one_in(2) ? 0 : between(0, 5), one_in(3)); });
      world_.at(until, [this, box] { world_.revive(box, !one_in(4)); });
    };
    const auto during = [&](auto& property, auto value) {
      world_.at(start, [&property, value] { property = value; });
      world_.at(end, [&property, before = property] { property = before; });
    };
    Box& truth = world_.boxes[box];
    switch (below(10)) {
      case 0:
      case 1: {
        const double life = between(2, one_in(2) ? 10 : 100);
        for (double time = start; time + 1 < end; time += life) outage(time, time + 1);
        return;
      }
      case 2:
        return during(truth.slowdown, between(5, 40));
      case 3:
        outage(start, std::min(end, start + 1));
        return during(truth.free_memory,
                      static_cast<uint64_t>(between(0, 1) * static_cast<double>(truth.memory)));
      case 4:
        reported_room_has_changed_ |= truth.tells_disk;
        outage(start, std::min(end, start + 1));
        return during(truth.disk, file_bytes(layout_) / 10 * below(8));
      case 5:
        reported_room_has_changed_ = true;
        outage(start, std::min(end, start + between(1, 60)));
        return world_.at(start, [this, box] { world_.boxes[box].memory = random_memory(); });
      case 6:
        if (start + 30 >= end) return;
        world_.at(start, [this, box] { world_.drain(box); });
        return world_.at(end, [this, box] { world_.revive(box); });
      case 7:
        if (one_in(2)) return during(world_.model_changed, true);
        return world_.at(start, [this, box] { world_.fail_device(box); });
      default:
        return outage(start, end);
    }
  }

  void heal() {
    for (size_t box = 0; box < usual_boxes_.size(); ++box) {
      if (!usual_boxes_[box].up) continue;
      Box& truth = world_.boxes[box];
      if (one_in(6)) {
        world_.kill(box);
        continue;
      }
      if (truth.memory != usual_boxes_[box].memory && one_in(2)) {
        world_.kill(box);
        truth.memory = usual_boxes_[box].memory;
      }
      world_.revive(box);
    }
  }

  // By the planner alone, from what the machines are really like.
  bool suffice(const std::vector<Box>& boxes, size_t tokens) const {
    std::vector<WorkerDescription> workers;
    for (const Box& box : boxes) {
      if (box.up) workers.push_back(box.description(World::address_of(workers.size())));
    }
    PlanOptions options = small_plan(round_up<uint32_t>(tokens, 256));
    options.layers_only = plan_.split == Split::kLayers;
    try {
      make_plan(layout_, workers, options);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void check(const Outcome& outcome, bool may_time_out, Tally& tally) const {
    ASSERT_TRUE(outcome.finish) << "it never ended: " << world_.director().outlook().detail;
    const size_t prompt = outcome.request.prompt.size();
    const std::vector<Token> whole = expected_answer(outcome.request, layout_.config.context);
    ASSERT_LE(outcome.answer.size(), whole.size());
    ASSERT_TRUE(std::ranges::equal(outcome.answer, std::span(whole).first(outcome.answer.size())));

    // Only machines that have all come back and report less room make the context less than it was.
    const bool context_is_kept = plan_.context_tokens != 0 || !reported_room_has_changed_;
    const uint32_t context = context_is_kept ? first_context_ : outcome.promised_context;
    const size_t least_length = std::min<size_t>(prompt + whole.size(), context);
    if (outcome.finish == FinishReason::kFailed) {
      ++tally.failed;
      const bool excused = may_time_out || prompt >= context ||
                           !suffice(usual_boxes_, least_length) ||
                           !suffice(world_.boxes, least_length);
      ASSERT_TRUE(excused) << "it failed after " << outcome.end - outcome.arrival
                           << " s: " << outcome.error;
      return;
    }
    ASSERT_GE(prompt + outcome.answer.size(), least_length) << "it was cut short";
    ++tally.answered;
    tally.answered_after_minutes += outcome.end - outcome.arrival > 300 ? 1 : 0;
    tally.reached_the_context += outcome.answer.size() < outcome.request.max_tokens ? 1 : 0;
  }

  void check_at_rest() {
    EXPECT_EQ(world_.changes_undelivered, 0);
    const SchedulerStats stats = world_.scheduler().stats();
    EXPECT_EQ(stats.running_requests + stats.waiting_requests + stats.used_pages, 0);
    if (!world_.director().outlook().ready) return;
    // Every probation is over by then, and nothing is left that could change a plan.
    world_.run_until(world_.now + 4000);
    const int epochs = world_.epochs_run;
    world_.run_until(world_.now + 4000);
    EXPECT_EQ(world_.epochs_run, epochs);
  }

  std::mt19937_64 random_;
  const ModelLayout& layout_;
  const PlanOptions plan_;
  World world_;
  std::vector<Box> usual_boxes_;  // as they were before this burst
  uint32_t first_context_ = 0;
  bool reported_room_has_changed_ = false;
};

class RandomFaults : public ::testing::TestWithParam<uint64_t> {};

// SHOAL_TEST_SEED=N runs one schedule, and SHOAL_TEST_LOG=1 tells its story.
TEST_P(RandomFaults, LoseNoAnswerInAThousandSchedules) {
  constexpr int kSchedules = 1000;
  Tally tally;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
  if (const char* seed = std::getenv("SHOAL_TEST_SEED"))
    return RandomSchedule(std::stoull(seed)).run(tally);
  for (uint64_t index = 0; index < kSchedules && !HasFailure(); ++index) {
    const uint64_t seed = GetParam() * kSchedules + index;
    SCOPED_TRACE(concat("seed ", seed));
    RandomSchedule(seed).run(tally);
  }
  if (HasFailure()) return;
  for (const int count :
       {tally.answered_after_minutes, tally.failed, tally.served_with_less_context,
        tally.saw_probation, tally.reached_the_context, tally.saw_slowness}) {
    EXPECT_GT(count, kSchedules / 100);
  }
  EXPECT_GT(tally.answered, 2 * kSchedules);
  for (const auto kind :
       {Setback::Kind::kNoRoom, Setback::Kind::kRefusal, Setback::Kind::kModelChanged}) {
    EXPECT_GT(tally.setbacks[kind], kSchedules / 100);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomFaults, ::testing::Range<uint64_t>(0, 10));

}  // namespace
}  // namespace shoal::testing
