// The input is a letter and a message, which a worker with a tiny model gets as from the wire:
//   w  a Step for the whole model          t  a Step for its last layers, with activations
//   e  an ExpertCall                       p  a Prepare, whose share is loaded and run
//   l  not a message, but floats: what a partner sends of a step's logits

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "engine/backend/devices.h"
#include "engine/model/footprint.h"
#include "proto/wire/wire.h"
#include "tests/fuzz/target.h"
#include "tests/support/models.h"
#include "worker/stage.h"

namespace shoal::fuzz {
namespace {

constexpr Capacity kCapacity{.pages = 4,
                             .slots = 3,
                             .step_tokens = 40,
                             .step_outputs = 3,
                             .snapshots = 2,
                             .draft_tokens = 4,
                             .mtp = true};
// A worker holds a share against its memory in the same way.
constexpr uint64_t kMemory = 16 << 20;

// What lasts from one input to the next.
struct Machine {
  gguf::File file{testing::test_model("micro")};
  ModelLayout layout = read_layout(file);
  const ModelConfig& config = layout.config;
  std::unique_ptr<Backend> backend = make_cpu_backend({.threads = 1});
  EventLoop loop{{}};  // never listens or dials
  worker::Turns turns{loop};
  worker::Waiter waiter{turns};

  Shard load(const Share& share, const Capacity& capacity = kCapacity) const {
    return {*backend, file, layout, share, capacity};
  }
};

template <typename Message>
std::optional<Message> parse(std::string_view bytes) {
  const google::protobuf::LogSilencer quiet;
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return std::nullopt;
  return message;
}

// A second partner, whose terms are the first's. Its logits are given.
class Twin final : public Partners {
 public:
  Twin(std::vector<float> logits, uint32_t width) : logits_(std::move(logits)), width_(width) {}

  uint32_t rank() const override { return 0; }
  bool overlaps(uint32_t /*rows*/) const override { return false; }
  void send(size_t count, const std::function<void(std::span<float>)>& fill) override {
    own_.resize(count);
    fill(own_);
  }
  std::span<const std::span<const float>> receive() override {
    both_ = {own_, own_.size() == width_ ? own_ : logits_};
    return both_;
  }

 private:
  std::vector<float> own_, logits_;
  uint32_t width_;
  std::array<std::span<const float>, 2> both_;
};

Batch one_token() {
  return {.tokens = {7}, .segments = {{.length = 1, .outputs = 1, .pages = {0}}}};
}

// The logits, or the activations, of a first token.
std::vector<float> run_one_token(Shard& shard, const Share& share, const ModelConfig& config) {
  Twin twin({}, config.width);
  const std::span<const float> rows =
      shard.run(one_token(), std::vector<float>(share.embeds() ? 0 : config.width, 0.5F),
                {.partners = share.portion ? &twin : nullptr});
  return {rows.begin(), rows.end()};
}

void check_ranges(const v1::Step& step, const ModelConfig& config) {
  uint64_t rows = 0;
  for (const v1::Segment& segment : step.segments()) {
    rows += segment.length();
    expect(segment.slot() < kCapacity.slots, "a step that runs names slots that exist");
    expect(
        std::ranges::all_of(segment.pages(), [](uint32_t page) { return page < kCapacity.pages; }),
        "a step that runs names pages that exist");
    expect(uint64_t{segment.position()} + segment.length() + segment.drafts() <=
               segment.pages().size() * kPageTokens,
           "a step that runs has a page for every token");
    expect(std::max(segment.logged(), segment.undoable()) <= kCapacity.draft_tokens,
           "a step that runs stays within its logs");
    for (const auto& point : segment.snapshots()) {
      expect(point.snapshot() < kCapacity.snapshots, "a step that runs names snapshots that exist");
    }
  }
  for (const v1::CacheCommand& command : step.commands()) {
    const uint32_t counts[][2] = {{},
                                  {kCapacity.pages, kCapacity.pages},
                                  {kCapacity.slots, kCapacity.snapshots},
                                  {kCapacity.snapshots, kCapacity.slots}};
    expect(command.from() < counts[command.kind()][0] && command.to() < counts[command.kind()][1],
           "a step that runs copies what exists");
  }
  expect(rows == static_cast<uint64_t>(step.tokens_size()) && rows <= kCapacity.step_tokens,
         "a step that runs has a token for every row");
  for (const Token token : step.tokens()) {
    expect(static_cast<uint32_t>(token) < config.vocabulary, "a step that runs has real tokens");
  }
}

void check_sample(const v1::Sample& sample, const v1::SampleRequest& asked, uint32_t vocabulary,
                  bool may_be_blank) {
  if (!sample.error().empty()) return;
  const auto token = static_cast<uint32_t>(sample.token());
  expect(token < vocabulary, "a sample is in the vocabulary");
  for (const Token draft : sample.drafts()) {
    expect(static_cast<uint32_t>(draft) < vocabulary, "a draft is in the vocabulary");
  }
  expect(sample.logprob() <= 0, "a probability is a number, and at most one");
  if (may_be_blank && token == 0) return;
  const TokenMask mask = from_wire(asked).allowed;
  expect(mask.empty() || (mask.at(token / 64) >> token % 64 & 1) != 0, "a sample obeys its mask");
}

bool check_step(Machine& machine, uint32_t first_layer, const v1::Step& step) {
  const Share share = share_of_layers(machine.config, first_layer, machine.config.layers());
  Shard shard = machine.load(share);
  const std::vector<float> before = run_one_token(shard, share, machine.config);
  worker::Stage stage({.waiter = machine.waiter}, shard, machine.layout, share, {},
                      /*waits_for_device=*/false);
  const v1::StepResult result = stage.run(step, [](const v1::StepResult&) {}).value();
  expect(result.number() == step.number(), "every step is answered");
  expect(run_one_token(shard, share, machine.config) == before, "no step spoils the next sequence");
  if (!result.error().empty()) return false;

  check_ranges(step, machine.config);
  expect(result.samples_size() == step.samples_size(), "every output gets a sample or an error");
  for (int row = 0; const v1::Segment& segment : step.segments()) {
    for (uint32_t output = 0; output < segment.outputs(); ++output, ++row) {
      check_sample(result.samples(row), step.samples(row), machine.config.vocabulary,
                   output != 0 && segment.undoable() != 0);
    }
  }
  return true;
}

bool check_expert_call(const Machine& machine, const v1::ExpertCall& call) {
  Shard shard = machine.load({.experts = {{0, {0, 1, 2}}, {1, {1}}, {2, {}}}});
  v1::PartialSums sums;
  worker::answer_expert_call(shard, call, sums);
  expect(sums.step() == call.step() && sums.layer() == call.layer(), "every call is answered");
  if (!sums.error().empty()) return false;
  expect(sums.rows_size() == call.inputs_size(), "an answer has a row for each of the call's");
  for (const uint32_t expert : call.experts()) {
    expect(expert < machine.config.moe.experts, "a call that runs names experts that exist");
  }
  return true;
}

bool check_share(const Machine& machine, const v1::Prepare& prepare) {
  const ModelConfig& config = machine.config;
  Share share;
  Capacity capacity;
  const bool valid = accepts([&] {
    share = from_wire(prepare.share());
    capacity = from_wire(prepare.capacity());
    validate(config, share, capacity);
    layout_for(machine.layout, share);
  });
  if (!valid || footprint(machine.layout, share, capacity).total() > kMemory) return false;
  expect(from_wire(to_wire(share)) == share && from_wire(to_wire(capacity)) == capacity,
         "a share comes back from the wire as it went");

  Shard shard = machine.load(share, capacity);
  for (const auto& [layer, experts] : share.experts) {
    if (experts.empty() || share.portion) continue;
    const std::vector<ExpertChoice> choices(config.moe.experts_used, {experts.back(), 1});
    shard.run_experts(layer, std::vector<float>(config.width, 1), choices);
  }
  if (share.owns_layers() &&
      (share.portion || share == share_of_layers(config, share.first_layer, share.end_layer))) {
    expect(!run_one_token(shard, share, config).empty(), "a share that loads runs");
  }
  return true;
}

bool check_partners_logits(const Machine& machine, std::string_view bytes) {
  const ModelConfig& config = machine.config;
  std::vector<float> logits(bytes.size() / sizeof(float));
  std::ranges::copy(std::as_bytes(std::span(bytes)).first(logits.size() * sizeof(float)),
                    std::as_writable_bytes(std::span(logits)).begin());
  Twin twin(std::move(logits), config.width);
  Portion portion = whole_portion(machine.layout);
  portion.tokens.end -= 4;
  Shard shard = machine.load(share_of_layers(config, 0, config.layers(), portion),
                             {.pages = 1, .slots = 1, .step_tokens = 1, .step_outputs = 1});
  bool drawn = false;
  for (const uint32_t top_k : {0, 2}) {
    const SampleRequest request{.params = {.top_k = top_k, .logit_bias = {{274, 1}}},
                                .logprobs = true};
    std::vector<Draw> draws;
    if (!accepts(
            [&] { draws = shard.sample(one_token(), {}, {&request, 1}, {.partners = &twin}); }))
      continue;
    if (!draws[0].error.empty()) continue;
    expect(static_cast<uint32_t>(draws[0].sample.token) < config.vocabulary,
           "a sample is in the vocabulary");
    drawn = true;
  }
  return drawn;
}

bool check(std::string_view input) {
  static Machine machine;
  if (input.empty()) return false;
  const std::string_view bytes = input.substr(1);
  if (input[0] == 'e') {
    const auto call = parse<v1::ExpertCall>(bytes);
    return call && check_expert_call(machine, *call);
  }
  if (input[0] == 'l') return check_partners_logits(machine, bytes);
  if (input[0] == 'p') {
    const auto prepare = parse<v1::Prepare>(bytes);
    return prepare && check_share(machine, *prepare);
  }
  const auto step = parse<v1::Step>(bytes);
  return step && check_step(machine, input[0] == 't' ? 2 : 0, *step);
}

}  // namespace

const Target kTarget = {"step", 3000, check};

}  // namespace shoal::fuzz
