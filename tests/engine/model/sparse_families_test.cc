// The headers of qwen4exp, glm5-next, gpt-oss and deepseek4: the ways in which published files
// spell them, and what is refused. tests/models/sparse_presets.py has the models' shapes.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "engine/backend/devices.h"
#include "engine/runtime/shard.h"
#include "tests/engine/model/variant.h"
#include "tests/support/models.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using namespace std::string_view_literals;

// The preset "tiny-FAMILY", with another value for one of the family's keys.
Variant with_key(const std::string& family, const std::string& key, gguf::Metadata::Value value) {
  Variant model("tiny-" + family);
  model.set(family + '.' + key, std::move(value));
  return model;
}

// The same preset, from a copy in which those keys are misspelt.
ModelConfig config_without(const std::string& family, std::initializer_list<const char*> keys) {
  std::string bytes = read_file(test_model("tiny-" + family));
  for (const char* key : keys) bytes.at(bytes.find(family + '.' + key)) = '_';
  const TempDir folder;
  write_file(folder.path() / "model.gguf", bytes);
  return read_layout(gguf::File(folder.path() / "model.gguf")).config;
}

struct RefusedKey {
  const char* key;
  gguf::Metadata::Value value;
  const char* cause;
};

void expect_refusals(const std::string& family, std::initializer_list<RefusedKey> cases) {
  for (const auto& [key, value, cause] : cases) {
    EXPECT_THAT(with_key(family, key, value).reading(), fails_with(cause)) << family << '.' << key;
  }
}

template <typename Kind>
Kind first_body(const ModelConfig& config, uint32_t layer) {
  return std::get<Kind>(config.trunk.at(layer).front().body);
}

template <typename Kind>
Kind last_body(const ModelConfig& config, uint32_t layer) {
  return std::get<Kind>(config.trunk.at(layer).back().body);
}

TEST(Qwen4Exp, RefusesPoolsThatItWouldMisread) {
  constexpr char kRatios[] = "attention.compress_ratios";
  expect_refusals(
      "qwen4exp",
      {{kRatios, Integers{0, 0, 0, 0}, "is 0 for layer 3, which has an indexer"},
       {kRatios, Integers{0, 0, 0}, "compress_ratios ends before layer 3"},
       {kRatios, Integers{0, 0, 0, 1}, "top_k is 24 with pools of 1"},
       {kRatios, Integers{0, 0, 0, 5}, "top_k is 24 with pools of 5"},
       {kRatios, Integers{0, 0, 0, 128}, "compress_ratios is 128 for layer 3, outside 0 to 32"},
       {kRatios, Integers{0, 0, 0, -4}, "compress_ratios is -4 for layer 3"},
       {"attention.indexer.top_k", int64_t{1} << 30, "top_k is 1073741824, outside"},
       {"attention.indexer.head_count", int64_t{65}, "head_count is 65, outside 1 to 64"},
       {"rope.dimension_count", int64_t{64}, "RoPE turns 64 values of heads that have 32"}});
  EXPECT_THAT([&] { config_without("qwen4exp", {kRatios}); }, fails_with("converted wrongly"));

  // Every layer attends, each with pools of its own size.
  EXPECT_THAT(with_key("qwen4exp", kRatios, Integers{2, 3, 4, 6})
                  .set("qwen4exp.attention.recurrent_layers", Integers{0, 0, 0, 0})
                  .reading(),
              fails_with("pools of more than 3 sizes"));
}

TEST(Qwen4Exp, RefusesImpossibleStreamsAndNgrams) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  expect_refusals(
      "qwen4exp",
      {{"hyper_connection.count", int64_t{1}, "count is 1, which leaves nothing to mix"},
       {"hyper_connection.count", int64_t{9}, "count is 9, outside 1 to 8"},
       {"hyper_connection.low_rank", int64_t{0}, "low_rank is 0"},
       {"embedding_length", int64_t{130}, "the streams must be a multiple of 16 wide"},
       {"ple.layers", Integers{1, 2}, "ple.layers names more than one"},
       {"ple.layers", Integers{4}, "ple.layers is 4"},
       {"ple.layers", Integers{}, "blk.1.ple_conv1d.weight belongs to a variant"},
       {"ple.ngram_size", int64_t{1}, "n-grams have two tokens or more"},
       {"ple.ngram_size", int64_t{9}, "ngram_size is 9, outside 1 to 8"},
       {"ple.heads_per_ngram", kHuge, "heads_per_ngram is 1099511627776, outside"},
       {"ple.layer_multipliers", Integers{3, 5}, "multipliers has 2 entries, and needs 3"},
       {"ple.head_offsets", Integers{0, 1, 2}, "head_offsets has 3 entries, and needs 4"},
       {"ple.head_offsets", Integers{0, -1, 2, 3}, "n-gram head 1 claims"},
       {"ple.head_offsets", Integers{0, 1, kHuge, 3}, "n-gram head 2 claims"},
       {"ple.head_vocab_sizes", Integers{0, 1, 1, 1}, "n-gram head 0 claims 0 rows"},
       {"ple.head_vocab_sizes", Integers{1, 1, 1, 9000}, "per_layer_token_embd.weight has the"}});
}

TEST(Qwen4Exp, TakesItsKeysInEveryForm) {
  const std::vector<Body> usual = Variant("tiny-qwen4exp").read().config.distinct_bodies();
  const auto bodies_with = [](const std::string& key, const gguf::Metadata::Value& value) {
    return with_key("qwen4exp", key, value).read().config.distinct_bodies();
  };
  EXPECT_EQ(bodies_with("attention.compress_ratios", int64_t{4}), usual);
  EXPECT_EQ(bodies_with("expert_feed_forward_length", Integers(4, 96)), usual);
  EXPECT_EQ(bodies_with("ple.image_token_id", int64_t{7}), usual);
  EXPECT_EQ(config_without("qwen4exp", {"attention.recurrent_layers", "full_attention_interval"})
                .distinct_bodies(),
            usual);
}

// These are the real model's, with one more than is needed.
TEST(Qwen4Exp, KeepsEveryBitOfItsMultipliers) {
  const Integers multipliers = {23703573157769, 20109073645365, 8052911324071, 1};
  const ModelConfig config =
      with_key("qwen4exp", "ple.layer_multipliers", multipliers).read().config;
  EXPECT_THAT(first_body<Ngrams>(config, 1).multipliers,
              ElementsAre(23703573157769U, 20109073645365U, 8052911324071U));
}

TEST(Qwen4Exp, TakesItsTensorsInEveryForm) {
  Variant model("tiny-qwen4exp");
  for (const char* norm : {"output_hc_norm", "blk.0.hc_attn_norm", "blk.1.ple_norm_key"}) {
    model.reshape(concat(norm, ".weight"), {128, 4, 1, 1});
  }
  EXPECT_EQ(model.read().exit.norm.columns, 4U * 128);

  // Each pair may be merged or apart, whatever the others are.
  model.drop("blk.0.hc_attn_down_inject")
      .add("blk.0.hc_attn_down.weight", {512, 32, 1, 1})
      .add("blk.0.hc_attn_inject.weight", {512, 4, 1, 1});
  const LayerLayout layer = model.read().layers.at(0);
  for (const BlockLayout& block : layer) {
    EXPECT_EQ(block.reader.down.rows, 32U);
    EXPECT_EQ(block.reader.inject.rows, 4U);
  }

  const ModelLayout tied = model.drop("output.weight").read();
  EXPECT_EQ(tied.head().offset, tied.embedding.offset);
}

TEST(Qwen4Exp, NeedsNoTable) {
  const ModelConfig config = with_key("qwen4exp", "ple.layers", Integers{})
                                 .drop("blk.1.ple_")
                                 .drop("per_layer_token_embd")
                                 .read()
                                 .config;
  EXPECT_EQ(config.trunk.at(1).size(), 2U);
}

TEST(Glm5Next, RefusesWhatItWouldMisread) {
  expect_refusals(
      "glm5-next",
      {{"attention.indexer.kpool_select_tail", false, "hides the newest tokens"},
       {"attention.indexer.kpool", int64_t{1}, "top_k is 24 with pools of 1"},
       {"attention.indexer.kpool", int64_t{64}, "kpool is 64, outside 1 to 32"},
       {"attention.indexer.top_k", int64_t{26}, "top_k is 26 with pools of 4"},
       {"attention.indexer.types", Integers{1, 1, 1, 0}, "layer 3 borrows an indexer's picks"},
       {"attention.indexer.types", Integers{1, 1, 1, 2}, "types is 2 for layer 3"},
       {"attention.head_count_kv", Integers{0, 0, 0}, "head_count_kv ends before layer 3"},
       {"attention.kv_lora_rank", int64_t{1024}, "kv_lora_rank is 1024, outside 1 to 512"},
       {"rope.dimension_count", int64_t{16}, "asks for RoPE beside latents"},
       {"kda.gate_lower_bound", 0.0, "gate_lower_bound is 0, not below zero"},
       {"kda.gate_lower_bound", double{NAN}, "not below zero"},
       {"hyper_connection.sinkhorn_iterations", int64_t{1} << 30, "outside 1 to 256"},
       {"hyper_connection.epsilon", 0.0, "epsilon is 0, not above zero"},
       {"expert_gating_func", int64_t{3}, "asks for scores that are not supported"},
       {"expert_group_count", int64_t{2}, "groups of experts"},
       {"expert_weights_norm", false, "without renormalising"},
       {"swiglu_clamp_exp", std::vector{2.0, 2.0}, "swiglu_clamp_exp ends before layer 2"},
       {"swiglu_clamp_exp", double{NAN}, "swiglu_clamp_exp is not a number"}});

  // The keys say that it borrows, and the tensors that it does not.
  EXPECT_THAT(Variant("tiny-glm5-next-borrowing").add("blk.4.indexer.proj.weight").reading(),
              fails_with("blk.4.indexer.proj.weight belongs to a variant"));
}

TEST(Glm5Next, TakesItsKeysInEveryForm) {
  const std::vector<Body> usual = Variant("tiny-glm5-next").read().config.distinct_bodies();
  const auto bodies_with = [](const std::string& key, const gguf::Metadata::Value& value) {
    return with_key("glm5-next", key, value).read().config.distinct_bodies();
  };
  EXPECT_EQ(bodies_with("attention.indexer.types", Integers(5, 1)), usual);
  EXPECT_EQ(bodies_with("attention.indexer.index_share_mtp", true), usual);
  EXPECT_EQ(bodies_with("expert_gating_func", int64_t{0}), usual);
  EXPECT_EQ(bodies_with("expert_gating_func", int64_t{2}), usual);
  EXPECT_EQ(bodies_with("swiglu_clamp_exp", 2.0), usual);
  EXPECT_EQ(
      config_without("glm5-next", {"attention.indexer.types", "attention.indexer.kpool_select_tail",
                                   "swiglu_clamp_shexp", "attention.layer_norm_epsilon"})
          .distinct_bodies(),
      usual);
}

TEST(Glm5Next, ClampsEachLayerByItsOwnLimits) {
  const ModelConfig config =
      with_key("glm5-next", "swiglu_clamp_exp", std::vector{1.0, 2.0, 3.0, 0.0})
          .set("glm5-next.swiglu_clamp_shexp", 7.0)
          .read()
          .config;
  EXPECT_EQ(last_body<Dense>(config, 0).activation.limit, 7);
  EXPECT_EQ(last_body<Mixture>(config, 2).expert.activation.limit, 3);
  EXPECT_EQ(last_body<Mixture>(config, 2).shared.value_or(Dense{}).activation.limit, 7);
  EXPECT_EQ(last_body<Mixture>(config, 3).expert.activation, Activation{});
}

TEST(Glm5Next, TakesAHeadWithoutANormOfItsOwn) {
  EXPECT_TRUE(Variant("tiny-glm5-next-mtp").read().require_mtp().exit.norm);
  EXPECT_FALSE(Variant("tiny-glm5-next-mtp")
                   .drop("blk.4.nextn.shared_head_norm")
                   .read()
                   .require_mtp()
                   .exit.norm);
}

TEST(GptOss, RefusesWhatItWouldMisread) {
  expect_refusals(
      "gpt-oss",
      {{"attention.sliding_window", int64_t{0}, "sliding_window is 0"},
       {"attention.sliding_window", int64_t{1}, "is 1, which sees no other token"},
       {"attention.sliding_window", int64_t{1} << 30, "outside 1 to 4096"},
       {"attention.sliding_window_pattern", Integers{1, 0}, "pattern ends before layer 2"},
       {"rope.freq_base_swa", 1e4, "gives windows another base"}});
  for (const std::string name : {"blk.1.attn_sinks.weight", "blk.1.ffn_down_exps.bias"}) {
    EXPECT_THAT(Variant("tiny-gpt-oss").drop(name).reading(),
                fails_with("lacks the tensor " + name));
  }
  EXPECT_THAT(Variant("tiny-gpt-oss").retype("blk.0.ffn_up_exps.bias", WeightType::kQ8_0).reading(),
              fails_with("blk.0.ffn_up_exps.bias is quantized"));
}

// As in llama.cpp, the last layer of each period sees everything.
TEST(GptOss, PlacesWindowsByAPeriodOrAList) {
  const auto windows = [](const Variant& model) {
    std::vector<uint32_t> all;
    const ModelConfig config = model.read().config;
    for (const Layer& layer : config.trunk)
      all.push_back(std::get<Attention>(layer[0].body).window);
    return all;
  };
  constexpr char kPattern[] = "attention.sliding_window_pattern";
  EXPECT_THAT(windows(Variant("tiny-gpt-oss")), ElementsAre(24, 0, 24, 0));
  EXPECT_THAT(windows(with_key("gpt-oss", "rope.freq_base_swa", 1.5e5)), ElementsAre(24, 0, 24, 0));
  EXPECT_THAT(windows(with_key("gpt-oss", kPattern, int64_t{3})), ElementsAre(24, 24, 0, 24));
  EXPECT_THAT(windows(with_key("gpt-oss", kPattern, Integers{0, 1, 1, 0})),
              ElementsAre(0, 24, 24, 0));
}

TEST(DeepSeek4, RefusesWhatItWouldMisread) {
  constexpr char kRatios[] = "attention.compress_ratios";
  expect_refusals(
      "deepseek4",
      {{kRatios, Integers{0, 4, 128}, "compress_ratios ends before layer 3"},
       {kRatios, Integers{0, 4, 64, 4}, "has 64, and only 0, 4 and 128 are supported"},
       {kRatios, Integers{0, 0, 0, 0}, "blk.1.attn_compressor_ape.weight belongs to a variant"},
       {kRatios, Integers{4, 4, 128, 4}, "lacks the tensor blk.0.attn_compressor_kv.weight"},
       {kRatios, Integers{0, 4, 4, 4}, "blk.2.attn_compressor_kv.weight has the shape"},
       {"attention.compress_rope_freq_base", 1.0, "compress_rope_freq_base is 1, under 2"},
       {"attention.output_group_count", int64_t{4}, "4 output groups do not divide 6 heads"},
       {"attention.output_lora_rank", int64_t{40}, "output_lora_rank must be a multiple of 16"},
       {"rope.dimension_count", int64_t{128}, "RoPE turns 128 values of heads that have 64"},
       {"expert_gating_func", int64_t{0}, "scores that DeepSeek V4 does not have"},
       {"hash_layer_count", int64_t{1}, "lacks the tensor blk.1.exp_probs_b.bias"},
       {"hash_layer_count", int64_t{3}, "lacks the tensor blk.2.ffn_gate_tid2eid.weight"}});
}

// llama.cpp requires each of these too.
TEST(DeepSeek4, GuessesNoKeyThatChangesAnswers) {
  for (const char* key : {"attention.compress_ratios", "attention.compress_rope_freq_base",
                          "expert_gating_func", "expert_weights_scale", "swiglu_clamp_exp"}) {
    EXPECT_THAT([&] { config_without("deepseek4", {key}); }, fails_with(concat("deepseek4.", key)));
  }
}

TEST(DeepSeek4, RefusesATableOfExpertsThatKernelsCouldNotTrust) {
  const std::string name = "blk.1.ffn_gate_tid2eid.weight";
  EXPECT_THAT(Variant("tiny-deepseek4").retype(name, WeightType::kF32).reading(),
              fails_with(name + " is of type F32, and must be of I32"));
  EXPECT_THAT(Variant("tiny-deepseek4").reshape(name, {3, 1000, 1, 1}).reading(),
              fails_with(name + " has the shape [3, 1000]"));

  Variant model("tiny-deepseek4");
  const ModelLayout layout = model.read();
  const auto load_with_first_row = [&](const std::vector<int32_t>& experts) {
    const auto read = [&](uint32_t /*part*/, uint64_t offset, std::span<std::byte> bytes) {
      std::memcpy(bytes.data(), &model.file.parts()[0].mapping.bytes()[offset], bytes.size());
      if (offset != model.tensor(name).offset) return;
      std::memcpy(bytes.data(), experts.data(), experts.size() * sizeof(int32_t));
    };
    const auto backend = make_reference_backend();
    const Capacity capacity{.pages = 1, .slots = 1, .step_tokens = 1, .step_outputs = 1};
    const Shard shard(*backend, read, layout, whole_share(layout.config), capacity);
  };
  EXPECT_NO_THROW(load_with_first_row({7, 0, 3}));
  EXPECT_THAT([&] { load_with_first_row({7, 8, 3}); },
              fails_with("routes token 0 to expert 8, which the model lacks"));
  EXPECT_THAT([&] { load_with_first_row({7, -1, 3}); }, fails_with("to expert -1, which"));
  EXPECT_NO_THROW(load_with_first_row({3, 0, 3}));
}

TEST(DeepSeek4, CountsItsLayersWhetherOrNotTheFileCountsItsHead) {
  Variant uncounted = with_key("deepseek4", "nextn_predict_layers", int64_t{1});
  EXPECT_EQ(uncounted.read().layers.size(), 4U);
  EXPECT_FALSE(uncounted.read().mtp.has_value());
  EXPECT_EQ(Variant("tiny-deepseek4-mtp").read().layers.size(), 4U);
}

TEST(DeepSeek4, TakesItsTensorsInEveryForm) {
  Variant model("tiny-deepseek4");
  model.add("blk.2.exp_probs_b_vl.bias", {8, 1, 1, 1})
      .reshape("blk.2.attn_output_a.weight", {256, 64, 3, 1});
  const TensorSlice down = model.read().layers.at(2)[0].matrices[CompressedAttention::kOutputDown];
  EXPECT_EQ(down.rows, 3U * 64);
  EXPECT_EQ(down.columns, 256U);
}

TEST(SparseFamilies, RunWithoutAHeadThatTheirKeysDeclare) {
  for (const char* name : {"tiny-qwen4exp-mtp", "tiny-glm5-next-mtp", "tiny-deepseek4-mtp"}) {
    const ModelLayout layout = Variant(name).drop("blk.4.").read();
    EXPECT_EQ(layout.layers.size(), 4U) << name;
    EXPECT_THAT([&] { layout.require_mtp(); }, fails_with("has no MTP head")) << name;
  }
}

TEST(SparseFamilies, RefuseATensorThatTheyWouldIgnore) {
  for (const auto& [model, name] : {std::pair("tiny-qwen4exp", "per_layer_token_embd.scale"),
                                    std::pair("tiny-qwen4exp", "blk.3.attn_q.input_scale"),
                                    std::pair("tiny-qwen4exp", "output_norm.weight"),
                                    std::pair("tiny-glm5-next", "blk.0.ssm_g.weight"),
                                    std::pair("tiny-gpt-oss", "blk.0.attn_q_norm.weight"),
                                    std::pair("tiny-deepseek4", "blk.0.exp_probs_b.bias")}) {
    EXPECT_THAT(Variant(model).add(name).reading(),
                fails_with(concat(name, " belongs to a variant")));
  }
}

TEST(SparseFamilies, RefuseFlagsForRopeThatTheyWouldNotFollow) {
  const auto reading = [](const char* name, const RopeOverrides& rope) {
    return [=] { read_layout(gguf::File(test_model(name)), rope); };
  };
  EXPECT_THAT(reading("tiny-glm5-next", {.factor = 2}), fails_with("glm5-next has no RoPE"));
  EXPECT_THAT(reading("tiny-deepseek4", {.attention_factor = 2}),
              fails_with("takes no attention factor"));
}

TEST(SparseFamilies, RefuseAStepThatNoMessageCouldHold) {
  ModelConfig config = Variant("tiny-deepseek4").read().config;
  config.width = 4096;
  const auto validating = [&](uint32_t layers, uint32_t tokens) {
    return [&config, layers, tokens] {
      validate(config, share_of_layers(config, 0, layers),
               {.pages = 1, .slots = 1, .step_tokens = tokens, .step_outputs = 1});
    };
  };
  // Four streams of 4,096 floats, for 16,384 tokens, are 1 GiB.
  EXPECT_THAT(validating(1, 16384), fails_with("(-ub) between this model's stages"));
  EXPECT_NO_THROW(validating(1, 8192)());
  EXPECT_NO_THROW(validating(config.layers(), 16384)());
}

TEST(SparseFamilies, RefuseACountOfLayersThatLeavesSomeOut) {
  for (const char* family : {"qwen4exp", "glm5-next", "gpt-oss", "deepseek4"}) {
    expect_refusals(family, {{"block_count", int64_t{3}, "is 3, and the file has more layers"}});
  }
  expect_refusals("gpt-oss", {{"nextn_predict_layers", int64_t{1}, "makes layer 3 an MTP head"}});
  Variant uncounted_head("tiny-glm5-next-mtp");
  uncounted_head.set("glm5-next.block_count", int64_t{4});
  EXPECT_EQ(uncounted_head.read().layers.size(), 4);
}

// The numbers are ggml's.
TEST(SparseFamilies, NameATypeThatDoesNotRun) {
  for (const auto& [model, name, number, type] :
       {std::tuple("tiny-qwen4exp", "blk.2.ffn_down_exps.weight", 41, "Q1_0"),
        std::tuple("tiny-qwen4exp", "per_layer_token_embd.weight", 43, "F8_E4M3"),
        std::tuple("tiny-glm5-next", "blk.3.attn_k_b.weight", 40, "NVFP4"),
        std::tuple("tiny-deepseek4", "blk.0.attn_q_a.weight", 43, "F8_E4M3")}) {
    EXPECT_THAT(Variant(model).retype(name, static_cast<WeightType>(number)).reading(),
                fails_with(concat(name, " is of type ", type, "; Shoal runs")));
  }
}

}  // namespace
}  // namespace shoal::testing
