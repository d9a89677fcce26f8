// What passes from one coordinator of a worker to the next, and what does not.
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/devices.h"
#include "tests/worker/weights/scripted_session.h"
#include "worker/server.h"

namespace shoal::testing {
namespace {

class Succession : public WeightFolders {
 protected:
  // Returns how many bytes the worker read.
  static uint64_t start(ScriptedSession& session) {
    session.prepare();
    const v1::Report report = session.load(session.deliver());
    EXPECT_TRUE(report.has_loaded()) << report.fault().cause();
    return report.loaded().read_bytes();
  }

  // After four tokens at `position`, in the one slot and page.
  std::vector<float> logits(ScriptedSession& session, uint32_t position) {
    v1::Command command;
    v1::Step& step = *command.mutable_step();
    step.set_number(++steps);
    for (const int token : {300, 301, 302, 303}) step.add_tokens(token);
    v1::Segment& segment = *step.add_segments();
    segment.set_position(position);
    segment.set_length(4);
    segment.set_outputs(1);
    segment.add_pages(0);
    v1::SampleRequest& request = *step.add_samples();
    request.set_all_logits(true);
    request.set_top_p(1);
    request.set_repeat_penalty(1);
    const v1::StepResult result = session.ask(command).step_result();
    if (result.samples().empty() || result.samples(0).logits().empty()) {
      fail("no logits came: ", result.DebugString());
    }
    return {result.samples(0).logits().begin(), result.samples(0).logits().end()};
  }

  const Source source = source_in("a");
  uint64_t steps = 0;
};

TEST_F(Succession, TheWeightsPassButNoSequenceDoes) {
  const WorkerServer worker([] { return make_cpu_backend({.threads = 1}); }, {.cache_dir = cache});
  std::vector<float> after_nothing;
  {
    ScriptedSession first(worker.address(), source);
    EXPECT_EQ(start(first), total_bytes(source.everything()));
    after_nothing = logits(first, 4);
    logits(first, 0);
    EXPECT_NE(logits(first, 4), after_nothing);
  }
  ScriptedSession second(worker.address(), source);
  EXPECT_EQ(start(second), 0U);
  EXPECT_EQ(logits(second, 4), after_nothing);
}

TEST_F(Succession, AMeasurementFreesThemOnlyIfItNeedsTheMemory) {
  for (const uint64_t memory : {uint64_t{100} << 20, uint64_t{8} << 30}) {
    const WorkerServer worker([] { return make_cpu_backend({.threads = 1}); },
                              {.memory_bytes = memory, .cache_dir = cache});
    {
      ScriptedSession first(worker.address(), source);
      start(first);
    }
    ScriptedSession second(worker.address(), source);
    v1::Command measure;
    measure.mutable_measure_pace();
    ASSERT_TRUE(second.ask(measure).has_pace());
    EXPECT_EQ(start(second), memory < (1 << 30) ? total_bytes(source.everything()) : 0);
  }
}

}  // namespace
}  // namespace shoal::testing
