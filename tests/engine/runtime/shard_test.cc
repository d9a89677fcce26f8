#include "engine/runtime/shard.h"

#include <array>
#include <iterator>
#include <memory>
#include <numeric>
#include <sstream>

#include "engine/model/footprint.h"
#include "engine/model/table_pages.h"
#include "engine/runtime/weights.h"
#include "tests/engine/runtime/drafts.h"
#include "tests/engine/runtime/shards.h"
#include "tests/support/idle_backend.h"

namespace shoal::testing {
namespace {

class ShardBits : public ::testing::TestWithParam<const char*> {};

void expect_bits_free_of_batching_and_threads(const Model& model, const Capacity& capacity) {
  for (const std::string& instruction_set : cpu_instruction_sets()) {
    const auto one_thread = make_cpu_backend({1, instruction_set});
    const Values expected =
        copy(model.load(*one_thread, model.whole(), capacity).run(with({}, 0, 0, 600), {}));

    const auto three_threads = make_cpu_backend({3, instruction_set});
    Shard shard = model.load(*three_threads, model.whole(), capacity);
    shard.run(with({}, 0, 0, 9), {});  // left behind by an earlier sequence
    uint32_t position = 0;
    uint32_t other = 0;
    for (const uint32_t length : {1, 2, 5, 11, 230, 1, 7, 300, 1, 41}) {
      shard.run(with(with({}, 1, other++, 1), 0, position, length), {});
      position += length;
    }
    EXPECT_EQ(copy(shard.run(with({}, 0, position, 1), {})), expected) << instruction_set;
  }
}

TEST_P(ShardBits, DoNotDependOnBatchingOrThreads) {
  expect_bits_free_of_batching_and_threads(Model(GetParam()), kCapacity);
}

TEST(Shard, KeepsItsBitsWithAQuantizedCacheToo) {
  Capacity capacity = kCapacity;
  capacity.key_type = CacheType::kQ8_0;
  capacity.value_type = CacheType::kQ4_0;
  for (const char* name : {"tiny-qwen35moe", "tiny-qwen4exp", "tiny-deepseek4"}) {
    expect_bits_free_of_batching_and_threads(Model(name), capacity);
  }
}

TEST(Shard, PassesOnPicksThatALaterStageBorrows) {
  const Model model("tiny-glm5-next-borrowing");
  const ModelConfig& config = model.layout.config;
  const auto backend = make_cpu_backend({2});
  Shard first = model.load(*backend, share_of_layers(config, 0, 4));
  Shard last = model.load(*backend, share_of_layers(config, 4, 5));
  const Batch batch = with(with({}, 0, 0, 90), 2, 0, 3);
  Values between = copy(first.run(batch, {}));
  EXPECT_EQ(copy(last.run(batch, between)),
            copy(model.load(*backend, model.whole()).run(batch, {})));

  // The last pick of the last token of the long prompt.
  between[between.size() - 1 - size_t{3} * config.lent_across(4, 0).budget] = 1;
  EXPECT_THAT([&] { last.run(batch, between); }, fails_with("beyond the token at position 89"));
}

TEST_P(ShardBits, DoNotDependOnWhereLayersAreCut) {
  const Model model(GetParam());
  const ModelConfig& config = model.layout.config;
  const auto backend = make_cpu_backend({2});
  Shard whole = model.load(*backend, model.whole());
  Shard first = model.load(*backend, share_of_layers(config, 0, 1));
  const uint32_t cut = std::min(3U, config.layers() - 1);
  Shard middle = model.load(*backend, share_of_layers(config, 1, cut));
  Shard last = model.load(*backend, share_of_layers(config, cut, config.layers()));
  for (const Batch& batch :
       {with(with({}, 0, 0, 40), 2, 0, 3), with(with({}, 2, 3, 1), 0, 40, 1)}) {
    const Values expected = copy(whole.run(batch, {}));
    EXPECT_EQ(expected.size(), size_t{2} * config.vocabulary);
    EXPECT_EQ(copy(last.run(batch, middle.run(batch, first.run(batch, {})))), expected);
  }
}

// The model's two shares, where the first also runs the first block of layer 1.
std::array<Share, 2> cut_within_a_layer(const ModelConfig& config) {
  std::array shares = {share_of_layers(config, 0, 1), share_of_layers(config, 1, config.layers())};
  shares[0].end_block = shares[1].first_block = 1;
  return shares;
}

TEST_P(ShardBits, DoNotDependOnACutWithinALayer) {
  const Model model(GetParam());
  const auto backend = make_cpu_backend({2});
  const std::array<Share, 2> shares = cut_within_a_layer(model.layout.config);
  Shard whole = model.load(*backend, model.whole());
  // Each begins with all the weights, and must drop just the right ones.
  const auto shrunk_to = [&](const Share& share) {
    const auto weights = std::make_shared<Weights>();
    const Shard before(*backend, model.file, model.layout, model.whole(), kCapacity, {}, weights);
    return std::make_unique<Shard>(*backend, model.file, model.layout, share, kCapacity,
                                   Shard::Progress{}, weights);
  };
  const std::unique_ptr<Shard> first = shrunk_to(shares[0]);
  const std::unique_ptr<Shard> last = shrunk_to(shares[1]);
  for (const Batch& batch :
       {with(with({}, 0, 0, 40), 2, 0, 3), with(with({}, 2, 3, 1), 0, 40, 1)}) {
    EXPECT_EQ(copy(last->run(batch, first->run(batch, {}))), copy(whole.run(batch, {})));
  }
}

// The model's two shares, which both hold the experts of layer 1.
std::array<Share, 2> divided_at(const ModelConfig& config, RowDivision division) {
  std::array<Share, 2> shares = cut_within_a_layer(config);
  shares[0].end_division = shares[1].first_division = division;
  shares[0].experts[1] = shares[1].experts.at(1);
  return shares;
}

// Granite scales a block's result before it is added.
TEST(Shard, KeepsItsBitsAndPicksWhereABlocksRowsAreDivided) {
  const auto backend = make_cpu_backend({2});
  for (const char* name : {"tiny-qwen35moe", "tiny-granitemoe"}) {
    const Model model(name);
    const uint32_t used = model.layout.config.moe.experts_used;
    // Of the prompts' 43 rows and the streams' two, so many are the first stage's.
    for (const auto& [division, first_rows] : {std::pair(RowDivision{4, 1}, 5U + 1),
                                               {{0, 7}, 38 + 0},
                                               {{1, 8}, 43 + 0},
                                               {{7, 0}, 0 + 2}}) {
      const std::array<Share, 2> shares = divided_at(model.layout.config, division);
      Shard whole = model.load(*backend, model.whole());
      Shard first = model.load(*backend, shares[0]);
      Shard last = model.load(*backend, shares[1]);
      for (const Batch& batch :
           {with(with({}, 0, 0, 40), 2, 0, 3), with(with({}, 2, 3, 1), 0, 40, 1)}) {
        EXPECT_EQ(copy(last.run(batch, first.run(batch, {}))), copy(whole.run(batch, {})));
      }
      std::vector<uint64_t> picks = first.expert_picks(1);
      EXPECT_EQ(std::reduce(picks.begin(), picks.end()), first_rows * used) << name;
      std::ranges::transform(picks, last.expert_picks(1), picks.begin(), std::plus());
      EXPECT_EQ(picks, whole.expert_picks(1)) << name;
    }
  }
}

TEST(Shard, RefusesToDivideWhatCannotBe) {
  const ModelConfig config = Model("tiny-qwen35moe").layout.config;
  const auto refuses = [](const ModelConfig& of, const Share& share, const char* words) {
    EXPECT_THAT([&] { validate(of, share, kCapacity); }, fails_with(words));
  };
  refuses(config, divided_at(config, {1, 9})[0], "more than all");
  refuses(config, {.end_layer = 1, .end_division = {1, 0}}, "cannot be divided");
  refuses(config, {.end_layer = 1, .end_block = 1, .end_division = {1, 0}}, "must hold all");
  refuses(Model("tiny-qwen35").layout.config,
          {.end_layer = 1, .end_block = 1, .end_division = {1, 0}}, "cannot be divided");
}

TEST(Shard, RefusesACutThatCannotBeMade) {
  const Model model("tiny-qwen35moe");
  const uint32_t layers = model.layout.config.layers();
  for (const Share& share :
       {Share{.end_layer = 1, .end_block = 2}, Share{.end_layer = 1, .first_block = 1},
        Share{.end_layer = layers - 1, .end_block = 1}, Share{.end_layer = layers, .end_block = 1},
        Share{.first_layer = 1, .end_layer = 1, .end_block = 1}}) {
    EXPECT_THAT([&] { validate(model.layout.config, share, kCapacity); },
                fails_with("cannot begin or end at block"));
  }
}

TEST_P(ShardBits, DoNotDependOnDraftsOrSnapshots) {
  const Model model(GetParam());
  const ModelConfig& config = model.layout.config;
  const Capacity capacity = capacity_for_drafts(model.layout.mtp.has_value());
  for (const std::string& instruction_set : cpu_instruction_sets()) {
    const auto backend = make_cpu_backend({2, instruction_set});
    Shard first = model.load(*backend, share_of_layers(config, 0, 2), capacity);
    Shard last = model.load(*backend, share_of_layers(config, 2, config.layers()), capacity);
    Rehearsal rehearsal({&first, &last}, capacity.mtp);
    rehearsal.decode(2, 100);
    rehearsal.wander(1);
  }
}

// DeepSeek's large pools are of 128 tokens.
TEST(Shard, UndoesAndRestoresAcrossTheEndOfALargePool) {
  const Model model("tiny-deepseek4-mtp");
  const auto backend = make_cpu_backend({2});
  Shard shard = model.load(*backend, model.whole(), capacity_for_drafts(true));
  for (uint32_t seed = 1; seed <= 8; ++seed) {
    Rehearsal rehearsal({&shard}, true);
    rehearsal.decode(118, 140);
    rehearsal.wander(seed);
  }
}

TEST_P(ShardBits, DoNotDependOnWhichRowsYieldLogits) {
  const Model model(GetParam());
  const auto backend = make_cpu_backend({2});
  Shard shard = model.load(*backend, model.whole());
  Batch batch = with(with(with({}, 0, 0, 3), 1, 0, 2), 2, 0, 3);
  for (Segment& segment : batch.segments) segment.outputs = segment.length;
  Values expected = copy(shard.run(batch, {}));
  // Rows 2, 6 and 7 are left.
  const ptrdiff_t width = model.layout.config.vocabulary;
  expected.erase(expected.begin() + 3 * width, expected.begin() + 6 * width);
  expected.erase(expected.begin(), expected.begin() + 2 * width);
  batch.segments[0].outputs = 1;
  batch.segments[1].outputs = 0;
  batch.segments[2].outputs = 2;
  EXPECT_EQ(copy(shard.run(batch, {})), expected);
}

INSTANTIATE_TEST_SUITE_P(Models, ShardBits,
                         ::testing::Values("tiny-qwen35moe", "tiny-llama-q8_0", "tiny-mixed",
                                           "tiny-granitemoe", "tiny-qwen3next", "tiny-glm4moe-mtp",
                                           "tiny-minimax-m2", "tiny-qwen4exp-mtp",
                                           "tiny-glm5-next-mtp", "tiny-gpt-oss",
                                           "tiny-deepseek4-mtp", "tiny-deepseek4-q4"),
                         [](const auto& test) { return std::to_string(test.index); });

TEST(Shard, UndoesDraftsOnTheReferenceToo) {
  const Model model("micro");
  const auto backend = make_reference_backend();
  Shard shard = model.load(*backend, model.whole(), capacity_for_drafts(true));
  Rehearsal rehearsal({&shard}, true);
  rehearsal.decode(25, 70);
  rehearsal.wander(2);
}

TEST(MtpHead, GivesTheLogitsOfItsEquations) {
  for (const char* name : {"tiny-qwen35-mtp", "tiny-qwen35moe", "tiny-mtp-embedding",
                           "tiny-mtp-output", "tiny-mtp-tables", "tiny-glm4moe-mtp",
                           "tiny-qwen4exp-mtp", "tiny-glm5-next-mtp", "tiny-deepseek4-mtp"}) {
    const Model model(name);
    const auto backend = make_cpu_backend({2});
    Capacity capacity = capacity_for_drafts(true);
    capacity.key_type = capacity.value_type = CacheType::kF32;
    Shard shard = model.load(*backend, model.whole(), capacity);
    const SampleRequest requests[] = {{}, {.params = {.temperature = 0}, .all_logits = true}};
    shard.run(with({}, 1, 0, 20), {});
    // Beside a sequence that stops drafting sooner, and onto a new page.
    Batch batch = with(with({}, 0, 0, 5), 1, 20, 11);
    batch.segments[0].drafts = 1;
    batch.segments[1].drafts = 3;
    const std::vector<Draw> draws = shard.sample(batch, {}, requests);
    EXPECT_EQ(draws[0].drafts.size(), 1);
    ASSERT_EQ(draws[1].drafts.size(), 3);

    std::vector<std::string> arguments = {test_model(name), "31"};
    for (const Token token : with({}, 1, 0, 31).tokens) arguments.push_back(std::to_string(token));
    Values actual;
    Token token = draws[1].sample.token;
    for (const Sample& draft : draws[1].drafts) {
      arguments.push_back(std::to_string(std::exchange(token, draft.token)));
      append(actual, draft.logits);
      EXPECT_EQ(draft.logits[draft.token], std::ranges::max(draft.logits));
    }
    std::istringstream printed(run_python("tests.models.oracle.mtp", arguments));
    const Values expected{std::istream_iterator<float>(printed), std::istream_iterator<float>()};
    EXPECT_LT(relative_error(actual, expected), 1e-4) << name;
  }
}

TEST(MtpHead, IsLoadedOnlyWhenAskedForAndMissedByName) {
  const Model model("tiny-qwen35moe");
  const auto backend = make_cpu_backend({1});
  const auto weights = std::make_shared<Weights>();
  const auto bytes_read = [&](bool mtp) {
    uint64_t read = 0;
    const Shard shard(
        *backend, model.file, model.layout, model.whole(), capacity_for_drafts(mtp),
        [&](uint64_t loaded, uint64_t /*total*/) { read = loaded; }, weights);
    EXPECT_EQ(weights->mtp.has_value(), mtp);
    return read;
  };
  uint64_t in_head = 0;
  for (const gguf::TensorInfo& tensor : model.file.tensors()) {
    if (tensor.name.starts_with("blk.8.")) in_head += tensor.bytes;
  }
  bytes_read(false);
  EXPECT_EQ(bytes_read(true), in_head);
  EXPECT_EQ(bytes_read(true), 0);
  EXPECT_EQ(bytes_read(false), 0);

  const Model plain("tiny-qwen3");
  EXPECT_THAT([&] { plain.load(*backend, plain.whole(), capacity_for_drafts(true)); },
              fails_with("has no MTP head"));
}

TEST(MtpHead, WithItsOwnEmbeddingSparesTheLastStageTheModels) {
  const Model model("tiny-mtp-tables");
  const ModelConfig& config = model.layout.config;
  const auto backend = make_cpu_backend({1});
  const auto weights = std::make_shared<Weights>();
  {
    const Shard whole(*backend, model.file, model.layout, model.whole(), capacity_for_drafts(false),
                      {}, weights);
    ASSERT_TRUE(weights->embedding);
  }

  uint64_t to_read = 0;
  const Shard last(
      *backend, model.file, model.layout, share_of_layers(config, 4, config.layers()),
      capacity_for_drafts(true), [&](uint64_t /*loaded*/, uint64_t total) { to_read = total; },
      weights);
  uint64_t in_head = 0;
  for (const gguf::TensorInfo& tensor : model.file.tensors()) {
    if (tensor.name.starts_with("blk.8.")) in_head += tensor.bytes;
  }
  EXPECT_FALSE(weights->embedding);
  EXPECT_EQ(to_read, in_head);
}

TEST(Shard, GetsTheSameAnswerFromExpertsHeldElsewhere) {
  const Model model("tiny-qwen35moe");
  const MoeConfig& moe = model.layout.config.moe;
  Share kept = model.whole();
  Share given;
  // The owner keeps none of layer 0's experts, one of layer 1's, and so on.
  for (auto& [layer, experts] : kept.experts) {
    given.experts[layer].assign(experts.begin() + layer, experts.end());
    experts.resize(layer);
  }
  const auto backend = make_cpu_backend({2});
  Shard owner = model.load(*backend, kept);
  Shard host = model.load(*backend, given);
  DirectExchange exchange(host);
  const Batch batch = with({}, 0, 0, 20);
  const Values expected = copy(model.load(*backend, model.whole()).run(batch, {}));

  EXPECT_LT(relative_error(copy(owner.run(batch, {}, {&exchange})), expected), 1e-3);
  const std::vector<uint64_t> picks = owner.expert_picks(2);
  EXPECT_EQ(std::reduce(picks.begin(), picks.end()), 20 * moe.experts_used);
  EXPECT_THAT([&] { owner.run(batch, {}); }, fails_with("layer 0 needs experts"));
  EXPECT_THAT([&] { host.run(batch, {}); }, fails_with("only hosts experts"));

  const Values row(model.layout.config.width);
  std::vector<ExpertChoice> choices(moe.experts_used);
  EXPECT_THAT([&] { host.run_experts(99, row, choices); }, fails_with("no experts of layer 99"));
  EXPECT_THAT([&] { host.run_experts(0, {row.data(), 5}, choices); }, fails_with("whole rows"));
  choices[1].expert = moe.experts;
  EXPECT_THAT([&] { host.run_experts(0, row, choices); }, fails_with("no expert 13"));
}

TEST(Shard, RefusesAStepThatDoesNotFit) {
  const Model model("tiny-qwen3");
  const auto backend = make_cpu_backend({1});
  Shard shard = model.load(*backend, model.whole());
  const auto spoilt = [&](void (*spoil)(Batch&)) {
    return [&shard, spoil] {
      Batch batch = with(with({}, 0, 0, 40), 1, 0, 10);
      spoil(batch);
      shard.run(batch, {});
    };
  };
  EXPECT_THAT(spoilt([](Batch& b) { b = {}; }), fails_with("0 tokens"));
  EXPECT_THAT(spoilt([](Batch& b) { b.tokens.resize(641); }), fails_with("641 tokens"));
  EXPECT_THAT(spoilt([](Batch& b) { b.tokens[3] = 1024; }), fails_with("token 1024"));
  EXPECT_THAT(spoilt([](Batch& b) { b.tokens[3] = -1; }), fails_with("token -1"));
  EXPECT_THAT(spoilt([](Batch& b) { b.tokens.pop_back(); }), fails_with("cover 50 of its 49"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[1].slot = 3; }), fails_with("slot 3 of 3"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[1].slot = 0; }), fails_with("slot 0 twice"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[0].pages[1] = 64; }), fails_with("page 64 of 64"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[0].pages.resize(1); }), fails_with("too few pages"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[0].position = UINT32_MAX; }),
              fails_with("too few pages"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[1].outputs = 11; }),
              fails_with("11 outputs from 10"));
  EXPECT_THAT(spoilt([](Batch& b) { b.segments[1].outputs = 8; }), fails_with("limit of 8"));
  EXPECT_THAT([&] { shard.run(with({}, 0, 0, 1), Values(128)); }, fails_with("128 activations"));
}

TEST(Shard, RefusesDraftsAndCopiesThatDoNotFit) {
  const ModelConfig config{.vocabulary = 1024};
  const auto with_segment = [&](void (*spoil)(Segment&), bool mtp = true) {
    return [&config, spoil, mtp] {
      Batch batch = with(with({}, 0, 5, 4), 1, 600, 30);
      batch.segments[0].snapshots = {{6, 0}};
      spoil(batch.segments[1]);
      validate(batch, capacity_for_drafts(mtp), config.vocabulary);
    };
  };
  EXPECT_THAT(with_segment([](Segment& s) { s.logged = 12; }), fails_with("12 logged tokens"));
  EXPECT_THAT(with_segment([](Segment& s) { s.position = 0, s.logged = 1; }),
              fails_with("before position 0"));
  EXPECT_THAT(with_segment([](Segment& s) { s.undoable = 12; }), fails_with("a log holds 11"));
  EXPECT_THAT(with_segment([](Segment& s) { s.length = 2, s.undoable = 3; }),
              fails_with("3 of 2 tokens undoable"));
  EXPECT_THAT(with_segment([](Segment& s) { s.drafts = 11; }), fails_with("too few pages"));
  EXPECT_THAT(with_segment([](Segment& s) { s.position = 0, s.drafts = 12; }),
              fails_with("12 drafts"));
  EXPECT_THAT(with_segment([](Segment& s) { s.drafts = 1; }, false), fails_with("not loaded"));
  EXPECT_THAT(with_segment([](Segment& s) { s.drafts = 1, s.outputs = 0; }),
              fails_with("no output"));
  EXPECT_THAT(with_segment([](Segment& s) { s.snapshots = {{601, 2}}; }),
              fails_with("snapshot 2 of 2"));
  EXPECT_THAT(with_segment([](Segment& s) { s.snapshots = {{601, 0}}; }),
              fails_with("snapshot 0 twice"));
  EXPECT_THAT(with_segment([](Segment& s) { s.snapshots = {{600, 1}}; }),
              fails_with("outside 601 to 630"));
  EXPECT_THAT(with_segment([](Segment& s) { s.snapshots = {{631, 1}}; }),
              fails_with("outside 601 to 630"));

  using enum CacheCommand::Kind;
  const std::pair<CacheCommand, const char*> commands[] = {
      {{kCopyPage, 64, 0}, "page 64 of 64"}, {{kCopyPage, 0, 64}, "page 64 of 64"},
      {{kCopyPage, 1, 1}, "to itself"},      {{kSave, 3, 0}, "slot 3 of 3"},
      {{kSave, 0, 2}, "snapshot 2 of 2"},    {{kRestore, 2, 0}, "snapshot 2 of 2"},
      {{kRestore, 0, 3}, "slot 3 of 3"}};
  for (const auto& [command, cause] : commands) {
    const Batch batch = with({.commands = {command}}, 0, 0, 1);
    EXPECT_THAT([&] { validate(batch, capacity_for_drafts(true), config.vocabulary); },
                fails_with(cause));
  }
}

TEST(Shard, RefusesAShareThatTheModelLacks) {
  const Model model("tiny-qwen3moe");
  const auto backend = make_cpu_backend({1});
  EXPECT_THAT([&] { model.load(*backend, {2, 5}); }, fails_with("not among the model's 4"));
  EXPECT_THAT([&] { model.load(*backend, {0, 1, {{4, {0}}}}); }, fails_with("layer 4"));
  EXPECT_THAT([&] { model.load(*backend, {0, 1, {{0, {8}}}}); }, fails_with("no expert 8"));
  EXPECT_THAT([&] { model.load(*backend, {0, 1, {{0, {1, 1}}}}); }, fails_with("ascending"));
}

// Loads nothing and runs nothing, but adds up what it is asked for.
class CountingBackend final : public IdleBackend {
 public:
  std::unique_ptr<Buffer> allocate(uint64_t bytes) override {
    allocated += bytes;
    return HostBackend::allocate(bytes);
  }
  void reserve_workspace(uint64_t bytes) override { allocated += bytes; }
  std::string name() const override { return "counting"; }

  uint64_t allocated = 0;
};

TEST(Footprint, IsWhatAShardAllocates) {
  for (const char* name :
       {"tiny-q4_k_m", "tiny-qwen35moe-fused", "tiny-llama", "tiny-qwen35-mtp",
        "tiny-mtp-embedding", "tiny-mtp-output", "tiny-mtp-tables", "tiny-granitemoe-shared",
        "tiny-qwen3next-ssm-in", "tiny-glm4moe-mtp", "tiny-qwen4exp-mtp", "tiny-glm5-next-mtp",
        "tiny-gpt-oss", "tiny-deepseek4-mtp"}) {
    const Model model(name);
    const ModelConfig& config = model.layout.config;
    const Capacity capacity = capacity_for_drafts(model.layout.mtp.has_value());
    const std::array<Share, 2> within = cut_within_a_layer(config);
    for (const Share& share : {model.whole(), share_of_layers(config, 0, 1),
                               share_of_layers(config, 2, config.layers()), within[0], within[1]}) {
      CountingBackend backend;
      uint64_t loaded = 0;
      uint64_t to_load = 0;
      const Shard shard(backend, model.file, model.layout, share, capacity,
                        [&](uint64_t done, uint64_t total) {
                          loaded = done;
                          to_load = total;
                        });
      EXPECT_EQ(loaded, to_load) << name;
      const uint64_t planned = footprint(model.layout, share, capacity).total() -
                               host_copy_bytes(config, share, capacity) -
                               checksum_bytes(table_of(model.layout, share));
      // Not counted: a few bytes for each expert, to count its picks and to find it.
      const uint64_t layers =
          share.experts.size() + (capacity.mtp && share.has_head(config) ? 1 : 0);
      const uint64_t tables = 12 * layers * config.moe.experts;
      EXPECT_EQ(backend.allocated - tables,
                planned - model.layout.rope_divisors.values() * sizeof(float))
          << name;
    }
  }
}

}  // namespace
}  // namespace shoal::testing
