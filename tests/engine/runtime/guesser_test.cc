// The MTP head and a draft model, as a pipeline's pieces use them.

#include "tests/engine/runtime/drafts.h"
#include "tests/engine/runtime/team.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

Capacity capacity_with_draft_model() {
  Capacity capacity = capacity_for_drafts(false);
  capacity.draft_model = true;
  return capacity;
}

void add_draft_model(Shard& shard, Backend& backend, const Model& small) {
  shard.draft_with(std::make_unique<Shard>(backend, small.file, small.layout, small.whole(),
                                           capacity_of_draft_model(shard.capacity())));
}

std::vector<Token> tokens_of(const std::vector<Sample>& samples) {
  std::vector<Token> tokens;
  for (const Sample& sample : samples) tokens.push_back(sample.token);
  return tokens;
}

// One token of slot 0, after `settled` tokens that are certain.
Batch piece(Token token, uint32_t position, uint32_t settled_before, uint32_t settled,
            uint32_t drafts) {
  Batch batch = with({}, 0, position, 1);
  batch.tokens = {token};
  batch.segments[0].logged = position - settled_before;
  batch.segments[0].undoable = position + 1 - settled;
  batch.segments[0].drafts = drafts;
  return batch;
}

TEST(DraftModel, HasGuessesThatDoNotDependOnDraftsOrSnapshots) {
  for (const auto& [large, small] :
       {std::pair("tiny-llama", "tiny-qwen35"), std::pair("tiny-qwen35moe", "tiny-llama")}) {
    const Model model(large);
    const auto backend = make_cpu_backend({2});
    Shard shard = model.load(*backend, model.whole(), capacity_with_draft_model());
    add_draft_model(shard, *backend, Model(small));
    Rehearsal rehearsal({&shard}, true);
    rehearsal.decode(2, 100);
    rehearsal.wander(3);
  }
}

TEST(DraftModel, LetsItsWorkerAttendToTheNetworkDuringAPrompt) {
  const Model model("tiny-llama");
  const auto backend = make_cpu_backend({1});
  Shard shard = model.load(*backend, model.whole(), capacity_with_draft_model());
  uint32_t calls = 0;
  shard.draft_with(std::make_unique<Shard>(*backend, model.file, model.layout, model.whole(),
                                           capacity_of_draft_model(shard.capacity())),
                   [&] { ++calls; });
  Batch batch = with({}, 0, 0, 100);
  batch.segments[0].drafts = 3;
  shard.sample(batch, {}, std::vector<SampleRequest>(1));
  EXPECT_EQ(calls, model.layout.config.layers());
}

// A model that drafts for itself must foresee every draw, however far ahead.
TEST(DraftModel, DrawsWithTheModelsOwnLuckAndPenalties) {
  const Model model("tiny-qwen35");
  const auto backend = make_cpu_backend({2});
  Shard shard = model.load(*backend, model.whole(), capacity_with_draft_model());
  add_draft_model(shard, *backend, model);
  Batch batch = with({}, 0, 0, 30);
  batch.segments[0].drafts = 3;
  std::vector<Token> text = batch.tokens;
  std::vector<Token> guesses;
  for (uint32_t position = 30; position < 70; ++position) {
    const SampleRequest request{
        .params = {.temperature = 2, .presence_penalty = 9, .penalty_window = 4, .seed = 1},
        .position = position,
        .recent = {text.end() - 4, text.end()}};
    const Draw draw = shard.sample(batch, {}, {&request, 1}).at(0);
    text.push_back(draw.sample.token);
    const std::vector<Token> next = tokens_of(draw.drafts);
    ASSERT_EQ(next.size(), 3);
    if (!guesses.empty()) {
      EXPECT_THAT(guesses, ElementsAre(text.back(), next[0], next[1])) << position;
    }
    guesses = next;
    batch = piece(text.back(), position, position, position + 1, 3);
  }
}

TEST(MtpHead, GoesOnFromGuessesThatStandAsIfItHadMadeThemAgain) {
  const Model model("tiny-qwen35moe");
  const auto backend = make_cpu_backend({2});
  const SampleRequest request{.params = {.temperature = 0, .logit_bias = {{7, 1e4}}},
                              .all_logits = true};
  const auto after_asking_for = [&](uint32_t earlier_guesses) {
    Shard shard = model.load(*backend, model.whole(), capacity_for_drafts(true));
    Batch prompt = with({}, 0, 0, 30);
    prompt.segments[0].drafts = earlier_guesses;
    shard.sample(prompt, {}, {&request, 1});
    return shard.sample(piece(7, 30, 30, 31, 3), {}, {&request, 1}).at(0).drafts;
  };
  const std::vector<Sample> afresh = after_asking_for(0);
  const std::vector<Sample> going_on = after_asking_for(3);
  EXPECT_THAT(tokens_of(going_on), ElementsAre(7, 7, 7));
  EXPECT_TRUE(going_on.at(0).logits.empty() && going_on.at(1).logits.empty());
  EXPECT_EQ(going_on.at(2), afresh.at(2));
}

// The guess that stands is 7. In the second trial the model draws 8 instead.
TEST(MtpHead, GuessesAheadWithTheBitsThatItHasAfterTheDraw) {
  const auto request_for = [](Token token) {
    return SampleRequest{.params = {.temperature = 0, .logit_bias = {{token, 1e4}}},
                         .all_logits = true};
  };
  const Model model("tiny-qwen35moe");
  const Capacity capacity = capacity_for_drafts(true);
  const auto backend = make_cpu_backend({2});
  for (const Token drawn : {7, 8}) {
    const auto three_steps = [&](const auto& sample, bool ahead) {
      Batch prompt = with({}, 0, 0, 30);
      prompt.segments[0].drafts = 1;
      std::vector<Draw> draws = {sample(prompt, request_for(7))};
      for (const auto& [token, position] : {std::pair(7, 30U), std::pair(drawn, 31U)}) {
        Batch batch = piece(token, position, position, position + 1, 1);
        batch.guesses_ahead = ahead;
        draws.push_back(sample(batch, request_for(drawn)));
      }
      std::vector<Sample> samples;
      for (const Draw& draw : draws)
        samples.insert(samples.end(), {draw.sample, draw.drafts.at(0)});
      return samples;
    };
    Shard shard = model.load(*backend, model.whole(), capacity);
    std::vector<uint32_t> made_after_draws;
    const auto alone = [&](const Batch& batch, const SampleRequest& request) {
      Draw draw = shard.sample(batch, {}, {&request, 1}).at(0);
      made_after_draws.push_back(shard.guesser_work().new_guesses);
      return draw;
    };
    const std::vector<Sample> ahead = three_steps(alone, true);
    EXPECT_THAT(made_after_draws, ElementsAre(1, drawn == 7 ? 0 : 1, 0));
    EXPECT_EQ(ahead, three_steps(alone, false));

    Team team(model, {1, 1}, capacity);
    const auto together = [&](const Batch& batch, const SampleRequest& request) {
      return team.sample(batch, {&request, 1}).at(0);
    };
    const std::vector<Sample> ahead_together = three_steps(together, true);
    EXPECT_TRUE(team.guesser_work().guessed_ahead);
    EXPECT_EQ(ahead_together, three_steps(together, false));
  }
}

TEST(Guessers, AnswerEarlyWithTheUrgentGuessesOnlyWhenARunBegins) {
  const Model model("tiny-qwen35moe");
  const auto backend = make_cpu_backend({2});
  const SampleRequest request{.params = {.temperature = 0, .logit_bias = {{7, 1e4}}}};
  for (const bool mtp : {true, false}) {
    Shard shard = model.load(*backend, model.whole(),
                             mtp ? capacity_for_drafts(true) : capacity_with_draft_model());
    if (!mtp) add_draft_model(shard, *backend, model);
    // How many guesses each early answer has.
    const auto early_answers = [&](Batch batch, uint32_t urgent) {
      batch.segments[0].drafts = 3;
      batch.urgent_guesses = urgent;
      std::vector<size_t> sizes;
      const auto note = [&](std::span<const Draw> draws) {
        EXPECT_EQ(draws[0].sample.token, 7);
        sizes.push_back(draws[0].drafts.size());
      };
      EXPECT_THAT(tokens_of(shard.sample(batch, {}, {&request, 1}, {}, note).at(0).drafts),
                  ElementsAre(7, 7, 7));
      return sizes;
    };
    EXPECT_THAT(early_answers(with({}, 0, 0, 30), 0), ElementsAre(0));
    EXPECT_THAT(early_answers(with({}, 0, 0, 30), 3), ElementsAre());
    EXPECT_THAT(early_answers(with({}, 0, 0, 30), 2), ElementsAre(2));
    EXPECT_THAT(early_answers(piece(7, 30, 30, 31, 3), 0), ElementsAre());
  }
}

TEST(Guessers, HaveAPieceAfterAWrongGuessPassedOverWithNoLayerRun) {
  const Model model("tiny-qwen35moe");
  const auto backend = make_cpu_backend({1});
  const SampleRequest request{.params = {.temperature = 0, .logit_bias = {{7, 1e4}}}};
  Shard shard = model.load(*backend, model.whole(), capacity_for_drafts(true));
  shard.sample(with({}, 0, 0, 30), {}, {&request, 1});
  const std::vector<uint64_t> picks = shard.expert_picks(0);
  Batch doomed = piece(8, 30, 30, 30, 0);
  EXPECT_TRUE(shard.sample(doomed, {}, {&request, 1}).at(0).skipped);
  EXPECT_EQ(shard.expert_picks(0), picks);

  doomed.segments[0].snapshots = {{31, 0}};
  EXPECT_THAT([&] { shard.sample(doomed, {}, {&request, 1}); }, fails_with("cannot keep"));
}

TEST(MtpHead, KnowsNothingOfASlotsLastSequence) {
  const Model model("tiny-glm4moe-mtp");
  const auto backend = make_cpu_backend({2});
  const SampleRequest request{.params = {.temperature = 0}, .all_logits = true};
  const auto after_neighbour = [&](Token token) {
    Capacity capacity = capacity_for_drafts(true);
    capacity.snapshots = 0;
    Shard shard = model.load(*backend, model.whole(), capacity);
    shard.run(with({}, 0, 0, 30), {});
    Batch neighbour = with({}, 1, 0, 30);
    neighbour.tokens.back() = token;
    shard.run(neighbour, {});
    Batch heir = with({}, 0, 30, 2);
    heir.segments[0].slot = 1;
    heir.segments[0].first_in_slot = true;
    heir.segments[0].drafts = 1;
    return shard.sample(heir, {}, {&request, 1}).at(0).drafts.at(0);
  };
  EXPECT_EQ(after_neighbour(5), after_neighbour(6));
}

// In a tensor split, the first partner has all of so few tokens.
TEST(MtpHead, GuessesFromOnlyTheFirstTokensIfTold) {
  const Model model("tiny-qwen35moe");
  const Capacity capacity = capacity_for_drafts(true);
  const auto backend = make_cpu_backend({1});
  Shard shard = model.load(*backend, model.whole(), capacity);
  Team team(model, {1, 1}, capacity);
  Batch batch = with({}, 0, 0, 20);
  batch.segments[0].drafts = 1;
  SampleRequest request{
      .params = {.temperature = 0, .presence_penalty = 0.01F, .logit_bias = {{900, 1e4}}},
      .recent = {901},
      .all_logits = true};
  const Values whole = shard.sample(batch, {}, {&request, 1}).at(0).drafts.at(0).logits;
  for (const uint32_t vocabulary : {100, 700}) {
    batch.draft_vocabulary = vocabulary;
    const Values expected(whole.begin(), whole.begin() + vocabulary);
    const auto likeliest = std::ranges::max_element(expected) - expected.begin();
    request.all_logits = true;
    const Draw alone = shard.sample(batch, {}, {&request, 1}).at(0);
    EXPECT_EQ(alone.sample.token, 900);
    EXPECT_EQ(alone.drafts.at(0).logits, expected);
    EXPECT_EQ(alone.drafts.at(0).token, likeliest);
    const Values pooled = team.sample(batch, {&request, 1}).at(0).drafts.at(0).logits;
    EXPECT_LT(relative_error(pooled, expected), 1e-2);
    request.all_logits = false;
    EXPECT_EQ(team.sample(batch, {&request, 1}).at(0).drafts.at(0).token, likeliest);
  }
}

}  // namespace
}  // namespace shoal::testing
