#include "engine/check/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>
#include <variant>

#include "engine/backend/devices.h"
#include "engine/base/error.h"
#include "engine/check/attention_cases.h"
#include "engine/check/made_up_tensors.h"
#include "engine/check/recurrence.h"
#include "engine/check/streams.h"
#include "engine/check/weight_cases.h"
#include "engine/model/layout.h"
#include "engine/runtime/all_reduce.h"

namespace shoal::check {
namespace {

// The same calls on fresh values, which a GPU captures and replays, and as many as a large model's
// decode has. Whole numbers keep them exact, and one that is lost or out of turn changes the sum.
Values repeated_step(Rig& rig, bool with_exchanges) {
  constexpr int kPairs = 550;
  constexpr uint32_t kValues = 32;
  const Rows input = rig.rows(Values(kValues), kValues);
  const Rows sum = rig.rows(Values(kValues), kValues);
  const Batch batch{{0}, {{.length = 1}}};
  int exchanges = 0;
  const Relay add_partner = [&](std::span<const float> terms, std::span<float> sums) {
    const auto theirs = static_cast<float>(++exchanges % 13);
    std::ranges::transform(terms, sums.begin(), [=](float term) { return term + theirs; });
  };
  const RelayGuard guard(*rig.backend);
  rig.backend->finish();
  Values all;
  for (int step = 0; step < 4; ++step) {
    Values values(kValues);
    for (float& value : values) value = static_cast<float>(rig.engine() % 17) - 8;
    rig.backend->begin_step(batch);
    rig.backend->upload(std::as_bytes(std::span(values)), *input.buffer);
    for (int pair = 0; pair < kPairs; ++pair) {
      rig.backend->add(input, static_cast<float>(1 + pair % 7), sum);
      rig.backend->scale(sum, -1);
      if (with_exchanges && pair % 5 == 0) rig.backend->exchange(sum, add_partner);
    }
    append(all, rig.read(sum));
  }
  return all;
}

// Large enough for a GPU's copy stream, which must wait for the kernels as they must for it.
Values large_transfers(Rig& rig) {
  Values values(300'000);
  std::iota(values.begin(), values.end(), 0.0F);
  const Rows sum = rig.rows(values, kCheckedWidth);
  const Rows addend = rig.rows(values, kCheckedWidth);
  const auto add_first_row = [&] {
    rig.backend->add({addend.buffer, 1, kCheckedWidth}, 1, {sum.buffer, 1, kCheckedWidth});
  };
  add_first_row();
  std::ranges::reverse(values);
  rig.backend->upload(std::as_bytes(std::span(values)), *addend.buffer);
  add_first_row();
  return rig.read(sum);
}

// The weight that each row gives each expert.
Values routing(Rig& rig, const Mixture& mixture) {
  constexpr uint32_t kRows = 3;
  std::vector<ExpertChoice> chosen(size_t{kRows} * mixture.routing.used);
  const Buffer& choices = rig.buffer(chosen);
  const Buffer& picks = rig.buffer(std::vector<uint64_t>(mixture.experts));
  const Buffer* bias = mixture.biased ? &rig.buffer(rig.random(mixture.experts)) : nullptr;
  const Rows logits = rig.random_rows(kRows, mixture.experts);
  const Batch batch{{2, 0, 1}, {{.length = kRows}}};
  if (mixture.routed_tokens != 0) {
    rig.backend->begin_step(batch);
    const Buffer& table = rig.buffer(made_up_routes(kRows, mixture.routing.used, mixture.experts));
    rig.backend->route_by_token(logits, mixture.routing, table, choices, picks);
  } else {
    rig.backend->route(logits, mixture.routing, bias, choices, picks);
  }
  rig.backend->download(choices, std::as_writable_bytes(std::span(chosen)));
  Values weights(size_t{kRows} * mixture.experts);
  for (size_t index = 0; const auto [expert, weight] : chosen) {
    const size_t row = index++ / mixture.routing.used;
    if (expert < mixture.experts) weights[row * mixture.experts + expert] = weight;
  }
  return weights;
}

// Each kind of body has its cases, beside those of each type of weights. Attention's are in
// attention_cases.h.

std::vector<Case> recurrence_cases(DeltaNetConfig net, Heads heads) {
  if (heads == Heads::kFew) {
    // It takes two key heads to tell whether the value heads are grouped.
    const uint32_t kept = net.grouped ? 2 : 1;
    net.value_heads = kept * net.values_per_key();
    net.key_heads = kept;
  }
  return {{"convolution", kMixerError,
           [net](Rig& rig) {
             return convolution(rig, net.conv_width(), net.conv_taps, 1, net.head_size);
           }},
          {"delta rule", kMixerError, [net](Rig& rig) { return delta_rule(rig, net); }}};
}

std::vector<Case> cases_for(const DeltaNet& body, const Rope& /*rope*/, Heads heads) {
  return recurrence_cases(body.shape, heads);
}

std::vector<Case> cases_for(const ChannelDeltaNet& body, const Rope& /*rope*/, Heads heads) {
  return recurrence_cases(body.shape, heads);
}

std::vector<Case> cases_for(const Ngrams& body, const Rope& /*rope*/, Heads heads) {
  const uint32_t width = heads == Heads::kFew ? kCheckedWidth : body.width;
  return {
      {"match of n-grams", kMixerError, [=](Rig& rig) { return match(rig, body.streams, width); }},
      {"dilated convolution", kMixerError,
       [=](Rig& rig) { return convolution(rig, width, body.conv_taps, body.dilation()); }}};
}

std::vector<Case> cases_for(const Dense& /*body*/, const Rope& /*rope*/, Heads /*heads*/) {
  return {};
}

std::vector<Case> cases_for(const Perceptron& body, const Rope& /*rope*/, Heads /*heads*/) {
  return {{"GELU", kMixerError, [hidden = body.hidden](Rig& rig) {
             const Rows rows = rig.random_rows(3, hidden);
             rig.backend->scale(rows, 4);
             rig.backend->gelu(rows);
             return rig.read(rows);
           }}};
}

std::vector<Case> cases_for(const Mixture& body, const Rope& /*rope*/, Heads heads) {
  if (heads == Heads::kAll) return {};
  return {{body.routed_tokens != 0 ? "router by token" : "router", kMixerError,
           [body](Rig& rig) { return routing(rig, body); }}};
}

std::vector<Case> cases_of_bodies(const ModelConfig& config, Heads heads) {
  std::vector<Case> cases;
  for (const Body& body : config.distinct_bodies()) {
    add_cases(
        cases,
        std::visit([&](const auto& kind) { return cases_for(kind, config.rope, heads); }, body));
  }
  return cases;
}

std::vector<Case> cases_of_streams(const Streams& streams, uint32_t width) {
  switch (streams.mixing) {
    case Streams::Mixing::kGated:
      return {{"gated streams", kMixerError,
               [=](Rig& rig) { return gated_streams(rig, streams.count, width); }}};
    case Streams::Mixing::kBalanced:
      return {{"balanced streams", kMixerError, [=](Rig& rig) {
                 return balanced_streams(rig, streams.count, width, streams.balancing);
               }}};
    case Streams::Mixing::kNone:
      break;
  }
  return {};
}

// Of the matrices of the model's blocks, made up to whole blocks of any type.
std::set<uint32_t> widths_of(const ModelConfig& config) {
  MadeUpTensors tensors(WeightType::kF32);
  const ModelLayout layout = lay_out(config, tensors);
  std::set<uint32_t> widths;
  const auto note = [&](const TensorSlice& matrix) {
    if (matrix) widths.insert(round_up(matrix.columns, kCheckedWidth));
  };
  for (const LayerLayout& layer : layout.layers) {
    for (const BlockLayout& block : layer) {
      BlockLayout::each_matrix(note, block);
      if (!block.experts.empty()) note(block.experts.front().down);
    }
  }
  return widths;
}

}  // namespace

Values Case::expected() const {
  Rig reference(make_reference_backend());
  return compute(reference);
}

KernelCheck Candidate::check(const Case& what, const Values& expected) {
  try {
    Rig& rig = rig_for(what);
    rig.restart();
    const std::string device = rig.backend->name();
    const Values actual = what.compute(rig);
    // A back end that gives something up says so in its name, and that part has not been checked.
    if (rig.backend->name() != device) fail("it went on as ", rig.backend->name());
    return {what.name, relative_error(actual, expected, what.measure), what.tolerance};
  } catch (const Error& error) {
    return {concat(what.name, " (", error.what(), ")"), INFINITY, what.tolerance};
  }
}

Rig& Candidate::rig_for(const Case& what) {
  if (!what.wants_whole_tiles || !variant_.narrow_tiles) return rig_;
  GpuVariant whole = variant_;
  whole.narrow_tiles = false;
  return with_whole_tiles_ ? *with_whole_tiles_ : with_whole_tiles_.emplace(open_(whole));
}

std::vector<Case> start_up_cases(const ModelConfig& config, std::span<const WeightType> types) {
  std::vector<Case> cases = {
      {"repeated steps", 0, [](Rig& rig) { return repeated_step(rig, /*with_exchanges=*/false); }},
      {"exchanges", 0, [](Rig& rig) { return repeated_step(rig, /*with_exchanges=*/true); }}};
  cases.push_back({"large transfers", kRoundingError, large_transfers});
  cases.push_back({"shortlist of logits", kRoundingError,
                   [](Rig& rig) { return shortlists_of(rig, rig.random_rows(2, 5001), 20); }});
  add_cases(cases, cases_of_bodies(config, Heads::kFew));
  add_cases(cases, cases_of_streams(config.streams, kCheckedWidth));
  for (const WeightType type : types) add_cases(cases, cases_of_type(config, type));
  return cases;
}

std::vector<Case> real_width_cases(const ModelConfig& config, std::span<const WeightType> types) {
  std::vector<Case> cases;
  for (const uint32_t columns : widths_of(config)) {
    for (const WeightType type : types) add_cases(cases, cases_of_width(type, columns));
  }
  for (Case& each : cases_of_bodies(config, Heads::kAll)) {
    each.name += " with all heads";
    cases.push_back(std::move(each));
  }
  add_cases(cases, cases_of_streams(config.streams, config.width));
  return cases;
}

}  // namespace shoal::check
