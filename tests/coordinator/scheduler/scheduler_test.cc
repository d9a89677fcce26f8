// Single events, one at a time.
#include "coordinator/scheduler/scheduler.h"

#include "tests/coordinator/scheduler/simulation.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAre;

class SchedulerTest : public ::testing::Test {
 protected:
  SchedulerTest() { scheduler_.begin_epoch(1, pipeline_of(1, 8, 4)); }

  Step step() { return scheduler_.next_step().value(); }

  // Such as "2 token 7 length".
  std::vector<std::string> events() {
    constexpr const char* kFinishes[] = {" end", " length", " cancelled", " failed: "};
    std::vector<std::string> lines;
    for (const auto& [id, event] : scheduler_.take_events()) {
      lines.push_back(concat(id, event.started ? " started" : "",
                             event.prefilled ? concat(" prefilled ", *event.prefilled) : "",
                             event.sample ? concat(" token ", event.sample->token) : "",
                             event.finish ? kFinishes[static_cast<int>(*event.finish)] : "",
                             event.error));
    }
    return lines;
  }

  Scheduler scheduler_{kVocabulary};
};

TEST_F(SchedulerTest, AsksForWhatTheRequestWants) {
  const SamplingParams sampling{.repeat_penalty = 1.1F, .penalty_window = 2, .seed = 9};
  scheduler_.submit(1, {.prompt = {4, 5, 6},
                        .sampling = sampling,
                        .end_tokens = {8},
                        .logprobs = true,
                        .top_logprobs = 3,
                        .all_logits = true});
  const Step first = step();
  EXPECT_EQ(first.batch,
            (Batch{{4, 5, 6}, {{.length = 3, .outputs = 1, .pages = {0}, .first_in_slot = true}}}));
  EXPECT_THAT(first.samples, ElementsAre(SampleRequest{sampling, 3, {5, 6}, true, 3, true}));
  EXPECT_FALSE(scheduler_.next_step());

  scheduler_.step_done(1, first.number, {{{7}}});
  const Step second = step();
  EXPECT_EQ(second.batch, (Batch{{7}, {{.position = 3, .length = 1, .outputs = 1, .pages = {0}}}}));
  EXPECT_THAT(second.samples.at(0).recent, ElementsAre(7));
  EXPECT_TRUE(second.samples.at(0).recent_continues);
  scheduler_.step_done(1, second.number, {{{8}}});
  EXPECT_THAT(events(), ElementsAre("1 started", "1 token 7", "1 token 8 end"));
}

TEST_F(SchedulerTest, SendsTheBiasesThatRequestsShareOnceAndAgainAfterAFailedStep) {
  const GenerationRequest request{.prompt = {4}, .sampling = {.logit_bias = {{1, 2}, {3, 4}}}};
  const auto biases_in = [](const Step& step) {
    std::vector<size_t> counts;
    for (const SampleRequest& row : step.samples) counts.push_back(row.params.logit_bias.size());
    return counts;
  };
  scheduler_.submit(1, request);
  scheduler_.submit(2, request);
  EXPECT_THAT(biases_in(step()), ElementsAre(2, 0));
  scheduler_.step_done(1, 1, {{{5}}, {{5}}});
  EXPECT_THAT(biases_in(step()), ElementsAre(0, 0));
  scheduler_.submit(3, request);
  scheduler_.step_failed(1, 2, "out of memory");
  EXPECT_THAT(biases_in(step()), ElementsAre(2));
}

TEST_F(SchedulerTest, ReplaysAloneARequestThatWasInFlightAtTwoFaultsAndFailsItAtTheFourth) {
  uint64_t epoch = 1;
  const auto lose = [&] {
    scheduler_.lose_epoch("worker a was lost");
    scheduler_.begin_epoch(++epoch, pipeline_of(1, 8, 4));
  };
  scheduler_.submit(1, {.prompt = {4}, .max_tokens = 3});
  scheduler_.submit(2, {.prompt = {5}});
  for (int fault = 0; fault < 2; ++fault) {
    EXPECT_THAT(step().batch.tokens, ElementsAre(4, 5));
    lose();
  }
  EXPECT_THAT(step().batch.tokens, ElementsAre(4));
  scheduler_.step_done(epoch, 1, {{{6}}});
  EXPECT_THAT(step().batch.tokens, ElementsAre(6));
  scheduler_.step_done(epoch, 2, {{{7}}});
  EXPECT_THAT(step().batch.tokens, ElementsAre(5));
  lose();
  // A token from the replay does not clear it.
  EXPECT_THAT(step().batch.tokens, ElementsAre(5));
  scheduler_.step_done(epoch, 1, {{{3}}});
  EXPECT_THAT(step().batch.tokens, ElementsAre(3));
  lose();
  EXPECT_THAT(step().batch.tokens, ElementsAre(4, 6, 7));
  scheduler_.step_done(epoch, 1, {{{8}}});
  EXPECT_THAT(events(), ElementsAre("1 started", "2 started", "1 token 6", "1 token 7", "2 token 3",
                                    AllOf(StartsWith("2 failed"), HasSubstr("4 times in a row"),
                                          HasSubstr("worker a was lost")),
                                    "1 token 8 length"));
}

TEST_F(SchedulerTest, FaultsAllOverAPromptFailItOnlyAtTheSixteenth) {
  Pipeline pipeline = pipeline_of(1, 8, 4);
  pipeline.capacity.step_tokens = 32;
  scheduler_.submit(1, request_of(200, 1));
  for (uint64_t fault = 1; fault <= 16; ++fault) {
    scheduler_.begin_epoch(fault + 1, pipeline);
    for (uint64_t chunk = 0; chunk < fault % 5; ++chunk) {
      scheduler_.step_done(fault + 1, step().number, {});
    }
    step();
    EXPECT_EQ(scheduler_.lose_epoch("worker a was lost"), fault == 16) << fault;
  }
  EXPECT_THAT(events(), ElementsAre("1 started", HasSubstr("16 times in a row")));
}

TEST_F(SchedulerTest, HoldsOnlyAConstrainedRequestForItsMaskAndKeepsThatThroughAReplay) {
  scheduler_.submit(1, {.prompt = {4}, .constraint = fake_constraint()});
  scheduler_.submit(2, {.prompt = {5}, .max_tokens = 1});
  EXPECT_THAT(scheduler_.take_mask_requests().at(0).tokens, IsEmpty());
  EXPECT_THAT(step().batch.tokens, ElementsAre(5));
  scheduler_.step_done(1, 1, {{{6}}});
  EXPECT_FALSE(scheduler_.next_step());

  scheduler_.set_masks(1, {TokenMask{0x80}});
  EXPECT_THAT(step().samples.at(0).allowed, ElementsAre(0x80));
  scheduler_.step_done(1, 2, {{{7}}});
  EXPECT_THAT(scheduler_.take_mask_requests().at(0).tokens, ElementsAre(7));
  EXPECT_FALSE(scheduler_.next_step());
  scheduler_.set_masks(1, {TokenMask{0x100}});
  step();

  scheduler_.begin_epoch(2, pipeline_of(1, 8, 4));
  const Step replay = step();
  EXPECT_THAT(replay.batch.tokens, ElementsAre(4, 7));
  EXPECT_THAT(replay.samples.at(0).allowed, ElementsAre(0x100));
  EXPECT_THAT(scheduler_.take_mask_requests(), IsEmpty());
}

TEST_F(SchedulerTest, ReportsAPromptsProgressIfAsked) {
  Pipeline pipeline = pipeline_of(1, 8, 4);
  pipeline.capacity.step_tokens = 32;
  scheduler_.begin_epoch(2, pipeline);
  scheduler_.submit(1, {.prompt = std::vector<Token>(70), .max_tokens = 1, .progress = true});
  scheduler_.step_done(2, step().number, {});
  scheduler_.step_done(2, step().number, {});
  scheduler_.step_done(2, step().number, {{{5}}});
  EXPECT_THAT(events(),
              ElementsAre("1 started", "1 prefilled 32", "1 prefilled 64", "1 token 5 length"));
}

TEST_F(SchedulerTest, ScoresEachTokenOnceWithinAStepsOutputsAndThroughAReplay) {
  Pipeline pipeline = pipeline_of(1, 8, 4);
  pipeline.capacity.step_outputs = 2;
  scheduler_.begin_epoch(2, pipeline);
  scheduler_.submit(1, {.prompt = {1, 2, 3, 4, 5, 6, 7}, .max_tokens = 1, .score_from = 2});
  EXPECT_EQ(
      step().batch,
      (Batch{{1, 2, 3, 4}, {{.length = 4, .outputs = 2, .pages = {0}, .first_in_slot = true}}}));
  scheduler_.step_done(2, 1, {{{13}}, {{14}}});
  step();

  scheduler_.begin_epoch(3, pipeline);
  EXPECT_EQ(step().batch,
            (Batch{{1, 2, 3, 4, 5, 6},
                   {{.length = 6, .outputs = 2, .pages = {0}, .first_in_slot = true}}}));
  scheduler_.step_done(3, 1, {{{15}}, {{16}}});
  EXPECT_THAT(step().batch.tokens, ElementsAre(7));
  scheduler_.step_done(3, 2, {{{17}}});
  EXPECT_THAT(events(), ElementsAre("1 started", "1 token 13", "1 token 14", "1 token 15",
                                    "1 token 16", "1 token 17 length"));
}

TEST_F(SchedulerTest, RefusesWhatCannotRun) {
  scheduler_.submit(1, {});
  scheduler_.submit(2, {.prompt = {1, 1000}});
  scheduler_.submit(3, {.prompt = {-1}});
  scheduler_.submit(4, {.prompt = {1}, .sampling = {.temperature = -1}});
  scheduler_.submit(5, request_of(256, 1));
  scheduler_.submit(6, {.prompt = {1}, .sampling = {.logit_bias = std::vector<LogitBias>(2001)}});
  EXPECT_FALSE(scheduler_.next_step());
  EXPECT_THAT(events(), ElementsAre("1 failed: the prompt is empty", HasSubstr("token 1000"),
                                    HasSubstr("token -1"), HasSubstr("temperature"),
                                    HasSubstr("no room for an answer in a context of 256"),
                                    HasSubstr("more than 2000 entries")));
}

TEST_F(SchedulerTest, ARequestForNoTokensComputesItsPrompt) {
  scheduler_.submit(1, request_of(3, 0));
  const Step only = step();
  EXPECT_EQ(only.batch.tokens.size(), 3);
  scheduler_.step_done(1, only.number, {{{5}}});
  EXPECT_THAT(events(), ElementsAre("1 started", "1 length"));
  EXPECT_FALSE(scheduler_.next_step());
}

TEST_F(SchedulerTest, ABadRowFailsOnlyItsRequest) {
  for (RequestId id = 1; id <= 3; ++id) scheduler_.submit(id, request_of(3, 5));
  const uint64_t number = step().number;
  events();
  scheduler_.step_done(1, number, {{.error = "a logit is NaN"}, {{5}}, {{1000}}});
  EXPECT_THAT(events(), ElementsAre("1 failed: a logit is NaN", "2 token 5",
                                    AllOf(StartsWith("3 failed"), HasSubstr("vocabulary"))));
  EXPECT_THAT(step().batch.tokens, ElementsAre(5));
}

TEST_F(SchedulerTest, ANaNCondemnsWhatItsRequestHadReused) {
  // The prompts share a whole page and a part of one, or only a part.
  RequestId id = 0;
  for (const uint32_t length : {50, 20}) {
    GenerationRequest request = request_of(length, 1);
    request.tenant = 0;
    const auto rows_for = [&](const RowResult& row) {
      scheduler_.submit(++id, request);
      const Step only = step();
      scheduler_.step_done(1, only.number, {row});
      return only.batch.rows();
    };
    EXPECT_EQ(rows_for({{5}}), length);
    EXPECT_EQ(rows_for({.error = "a logit is NaN"}), 1);
    EXPECT_EQ(rows_for({{5}}), length);
    EXPECT_EQ(rows_for({{5}}), 1);
  }
}

TEST_F(SchedulerTest, AnAnswerWithTheWrongRowsFailsItsStep) {
  scheduler_.submit(1, request_of(3, 5));
  const uint64_t number = step().number;
  scheduler_.submit(2, request_of(3, 5));
  scheduler_.step_done(1, number, {});
  EXPECT_THAT(events(), ElementsAre("1 started", HasSubstr("0 rows for a step with 1 outputs")));
  EXPECT_EQ(step().batch.rows(), 3);
}

TEST_F(SchedulerTest, ATokenWaitsForItsPromptsEarlierChunks) {
  scheduler_.begin_epoch(2, pipeline_of(2, 8, 4));
  scheduler_.submit(1, request_of(64, 5));
  const Step first = step();
  const Step last = step();
  ASSERT_EQ(last.samples.size(), 1);
  scheduler_.step_done(2, last.number, {{{5}}});
  scheduler_.step_failed(2, first.number, "out of memory");
  EXPECT_THAT(events(), ElementsAre("1 started", "1 failed: out of memory"));
}

TEST_F(SchedulerTest, ACancelledRequestLeavesAtOnce) {
  scheduler_.submit(1, request_of(3, 5));
  const uint64_t number = step().number;
  scheduler_.submit(2, request_of(3, 5));
  for (const RequestId id : {2, 1, 1, 99}) scheduler_.cancel(id);
  EXPECT_EQ(scheduler_.stats().used_pages, 0);
  scheduler_.step_done(1, number, {{{5}}});
  EXPECT_THAT(events(), ElementsAre("1 started", "2 cancelled", "1 cancelled"));
  EXPECT_FALSE(scheduler_.next_step());
}

TEST_F(SchedulerTest, ANewEpochReplaysAndDropsStaleAnswers) {
  scheduler_.submit(1, {.prompt = {4, 5}});
  scheduler_.step_done(1, step().number, {{{6}}});
  step();
  events();
  scheduler_.end_epoch();
  scheduler_.step_done(1, 2, {{{7}}});
  EXPECT_FALSE(scheduler_.next_step());
  EXPECT_EQ(scheduler_.stats().waiting_requests, 1);

  scheduler_.begin_epoch(2, pipeline_of(1, 8, 4));
  const Step replay = step();
  EXPECT_THAT(replay.batch.tokens, ElementsAre(4, 5, 6));
  EXPECT_EQ(replay.samples.at(0).position, 3);
  scheduler_.step_failed(1, replay.number, "stale");
  EXPECT_THAT(events(), IsEmpty());
  scheduler_.step_done(2, replay.number, {{{8}}});
  EXPECT_THAT(events(), ElementsAre("1 token 8"));
}

TEST_F(SchedulerTest, WhatOutgrowsASmallerContextWaitsForTheFullOne) {
  scheduler_.submit(1, request_of(40, 2));
  scheduler_.step_done(1, step().number, {{{6}}});
  events();
  scheduler_.begin_epoch(2, pipeline_of(1, 1, 4), /*full_context=*/64);
  scheduler_.submit(2, request_of(31, 2));
  scheduler_.submit(3, request_of(64, 2));
  scheduler_.step_done(2, step().number, {{{6}}});
  EXPECT_FALSE(scheduler_.next_step());
  EXPECT_THAT(events(), ElementsAre(StartsWith("3 failed"), "2 started", "2 token 6"));

  scheduler_.begin_epoch(3, pipeline_of(1, 4, 4));
  scheduler_.step_done(3, step().number, {{{7}}, {{7}}});
  EXPECT_THAT(events(), UnorderedElementsAre("1 token 7 length", "2 token 7 length"));
}

TEST_F(SchedulerTest, FailsOnlyWhatHasOutgrownTheContext) {
  scheduler_.begin_epoch(2, pipeline_of(1, 1, 4), /*full_context=*/64);
  scheduler_.submit(1, request_of(40, 2));
  scheduler_.submit(2, request_of(3, 2));
  scheduler_.fail_outgrown(0, "a worker is missing");
  EXPECT_THAT(events(), ElementsAre("1 failed: a worker is missing"));

  scheduler_.submit(3, request_of(40, 2));
  scheduler_.end_epoch();
  scheduler_.fail_outgrown(0, "the next epoch may have more");
  EXPECT_THAT(events(), IsEmpty());
}

TEST_F(SchedulerTest, FailsEveryRequestWithACauseAndGoesOn) {
  scheduler_.submit(1, request_of(3, 5));
  const uint64_t number = step().number;
  scheduler_.submit(2, request_of(3, 5));
  scheduler_.fail_all("a worker is lost");
  scheduler_.step_done(1, number, {{{5}}});
  EXPECT_THAT(events(),
              ElementsAre("1 started", "1 failed: a worker is lost", "2 failed: a worker is lost"));
  scheduler_.submit(3, request_of(2, 5));
  EXPECT_EQ(step().batch.rows(), 2);
}

}  // namespace
}  // namespace shoal::testing
