#include "proto/wire/wire.h"

#include <algorithm>
#include <bit>

#include "engine/base/error.h"

namespace shoal {
namespace {

template <typename T>
std::vector<T> vector_of(const google::protobuf::RepeatedField<T>& field) {
  return {field.begin(), field.end()};
}

// On the wire zero is unspecified, and the others follow in the engine's order.
template <typename Wire, typename Plain>
constexpr Wire enum_to_wire(Plain value) {
  return static_cast<Wire>(static_cast<int>(value) + 1);
}

template <typename Plain>
Plain enum_from_wire(const char* what, int value, Plain last) {
  if (value < 1 || value > static_cast<int>(last) + 1) fail("unknown ", what, ' ', value);
  return static_cast<Plain>(value - 1);
}

static_assert(enum_to_wire<v1::CacheType>(CacheType::kQ4_0) == v1::CACHE_TYPE_Q4_0);
static_assert(enum_to_wire<v1::CacheCommand::Kind>(CacheCommand::Kind::kRestore) ==
              v1::CacheCommand::KIND_RESTORE);

void to_wire(const Segment& segment, v1::Segment& wire) {
  wire.set_slot(segment.slot);
  wire.set_position(segment.position);
  wire.set_length(segment.length);
  wire.set_outputs(segment.outputs);
  append<uint32_t>(*wire.mutable_pages(), segment.pages);
  wire.set_logged(segment.logged);
  wire.set_undoable(segment.undoable);
  wire.set_drafts(segment.drafts);
  wire.set_first_in_slot(segment.first_in_slot);
  wire.set_first_part(segment.first_part);
  for (const SnapshotPoint& point : segment.snapshots) {
    auto& entry = *wire.add_snapshots();
    entry.set_position(point.position);
    entry.set_snapshot(point.snapshot);
  }
}

Segment from_wire(const v1::Segment& wire) {
  Segment segment{.slot = wire.slot(),
                  .position = wire.position(),
                  .length = wire.length(),
                  .outputs = wire.outputs(),
                  .pages = vector_of(wire.pages()),
                  .logged = wire.logged(),
                  .undoable = wire.undoable(),
                  .drafts = wire.drafts(),
                  .first_in_slot = wire.first_in_slot(),
                  .first_part = wire.first_part()};
  for (const auto& point : wire.snapshots()) {
    segment.snapshots.push_back({point.position(), point.snapshot()});
  }
  return segment;
}

// A grammar allows few tokens or nearly all, and an exception takes about a byte.
v1::TokenMask to_wire(const TokenMask& mask) {
  size_t allowed = 0;
  for (const uint64_t word : mask) allowed += std::popcount(word);
  const size_t banned = mask.size() * 64 - allowed;
  v1::TokenMask wire;
  wire.set_words(static_cast<uint32_t>(mask.size()));
  if (std::min(allowed, banned) > mask.size() * sizeof(uint64_t) / 2) {
    append<uint64_t>(*wire.mutable_bits(), mask);
    return wire;
  }
  wire.set_mostly_allowed(allowed > banned);
  uint32_t previous = 0;
  for (uint32_t word = 0; word < mask.size(); ++word) {
    for (uint64_t odd = allowed > banned ? ~mask[word] : mask[word]; odd != 0; odd &= odd - 1) {
      const uint32_t token = word * 64 + std::countr_zero(odd);
      wire.add_exceptions(token - previous);
      previous = token;
    }
  }
  return wire;
}

TokenMask from_wire(const v1::TokenMask& wire) {
  constexpr uint32_t kMostWords = 1 << 16;
  if (!wire.bits().empty()) return vector_of(wire.bits());
  if (wire.words() > kMostWords) fail("a token mask of ", wire.words(), " words is too long");
  TokenMask mask(wire.words(), wire.mostly_allowed() ? ~uint64_t{0} : 0);
  uint64_t token = 0;
  for (const uint32_t distance : wire.exceptions()) {
    token += distance;
    if (token / 64 >= mask.size()) fail("a token mask names token ", token, ", past its own end");
    mask[token / 64] ^= uint64_t{1} << token % 64;
  }
  return mask;
}

LogitBiases biases_of(const v1::SampleRequest& request) {
  if (request.biased_tokens_size() != request.biases_size()) {
    fail("a row has ", request.biases_size(), " biases for ", request.biased_tokens_size(),
         " tokens");
  }
  std::vector<LogitBias> entries;
  entries.reserve(request.biases().size());
  for (int index = 0; index < request.biases_size(); ++index) {
    entries.push_back({request.biased_tokens(index), request.biases(index)});
  }
  return entries;
}

v1::SampleRequest to_wire(const SampleRequest& request) {
  const SamplingParams& params = request.params;
  v1::SampleRequest wire;
  wire.set_temperature(params.temperature);
  wire.set_top_k(params.top_k);
  wire.set_top_p(params.top_p);
  wire.set_min_p(params.min_p);
  wire.set_presence_penalty(params.presence_penalty);
  wire.set_frequency_penalty(params.frequency_penalty);
  wire.set_repeat_penalty(params.repeat_penalty);
  wire.set_penalty_window(params.penalty_window);
  wire.set_seed(params.seed);
  for (const LogitBias& entry : params.logit_bias.entries()) {
    wire.add_biased_tokens(entry.token);
    wire.add_biases(entry.bias);
  }
  if (request.bias_of_slot) wire.set_bias_of_slot(*request.bias_of_slot);
  if (request.given) wire.set_given(*request.given);
  wire.set_recent_continues(request.recent_continues);
  wire.set_position(request.position);
  append<Token>(*wire.mutable_recent(), request.recent);
  wire.set_logprobs(request.logprobs);
  wire.set_top_logprobs(request.top_logprobs);
  wire.set_all_logits(request.all_logits);
  if (!request.allowed.empty()) *wire.mutable_allowed() = to_wire(request.allowed);
  return wire;
}

}  // namespace

v1::DeviceSpeed to_wire(const DeviceSpeed& speed) {
  v1::DeviceSpeed wire;
  wire.set_peak_bytes_per_second(speed.peak_bytes_per_second);
  wire.set_peak_multiply_adds_per_second(speed.peak_multiply_adds_per_second);
  wire.set_decode_bytes_per_second(speed.decode_bytes_per_second);
  wire.set_prefill_multiply_adds_per_second(speed.prefill_multiply_adds_per_second);
  wire.set_float_multiply_adds_per_second(speed.float_multiply_adds_per_second);
  wire.set_seconds_per_block(speed.seconds_per_block);
  wire.set_seconds_per_wait(speed.seconds_per_wait);
  wire.set_seconds_per_exchange(speed.seconds_per_exchange);
  return wire;
}

DeviceSpeed from_wire(const v1::DeviceSpeed& speed) {
  return {.peak_bytes_per_second = speed.peak_bytes_per_second(),
          .peak_multiply_adds_per_second = speed.peak_multiply_adds_per_second(),
          .decode_bytes_per_second = speed.decode_bytes_per_second(),
          .prefill_multiply_adds_per_second = speed.prefill_multiply_adds_per_second(),
          .float_multiply_adds_per_second = speed.float_multiply_adds_per_second(),
          .seconds_per_block = speed.seconds_per_block(),
          .seconds_per_wait = speed.seconds_per_wait(),
          .seconds_per_exchange = speed.seconds_per_exchange()};
}

v1::Portion to_wire(const Portion& portion) {
  v1::Portion wire;
  const auto set = [](v1::Portion::Range* to, Range range) {
    to->set_first(range.first);
    to->set_end(range.end);
  };
  for (const auto& [axis, range] : portion.cuts) set(&(*wire.mutable_cuts())[axis], range);
  set(wire.mutable_tokens(), portion.tokens);
  wire.set_others(portion.others);
  return wire;
}

Portion from_wire(const v1::Portion& portion) {
  const auto range = [](const v1::Portion::Range& wire) { return Range{wire.first(), wire.end()}; };
  Portion result{.tokens = range(portion.tokens()), .others = portion.others()};
  for (const auto& cut : portion.cuts()) result.cuts.emplace(cut.first, range(cut.second));
  return result;
}

v1::RopeOverrides to_wire(const RopeOverrides& rope) {
  v1::RopeOverrides wire;
  if (rope.scaling) wire.set_scaling(enum_to_wire<v1::RopeOverrides::Scaling>(*rope.scaling));
  if (rope.base) wire.set_base(*rope.base);
  if (rope.factor) wire.set_factor(*rope.factor);
  if (rope.original_context) wire.set_original_context(*rope.original_context);
  if (rope.extrapolation) wire.set_extrapolation(*rope.extrapolation);
  if (rope.attention_factor) wire.set_attention_factor(*rope.attention_factor);
  if (rope.beta_fast) wire.set_beta_fast(*rope.beta_fast);
  if (rope.beta_slow) wire.set_beta_slow(*rope.beta_slow);
  return wire;
}

RopeOverrides from_wire(const v1::RopeOverrides& rope) {
  RopeOverrides result;
  if (rope.has_scaling()) {
    result.scaling = enum_from_wire("RoPE scaling", rope.scaling(), RopeScaling::kYarn);
  }
  if (rope.has_base()) result.base = rope.base();
  if (rope.has_factor()) result.factor = rope.factor();
  if (rope.has_original_context()) result.original_context = rope.original_context();
  if (rope.has_extrapolation()) result.extrapolation = rope.extrapolation();
  if (rope.has_attention_factor()) result.attention_factor = rope.attention_factor();
  if (rope.has_beta_fast()) result.beta_fast = rope.beta_fast();
  if (rope.has_beta_slow()) result.beta_slow = rope.beta_slow();
  return result;
}

v1::Share to_wire(const Share& share) {
  v1::Share wire;
  wire.set_first_layer(share.first_layer);
  wire.set_end_layer(share.end_layer);
  wire.set_first_block(share.first_block);
  wire.set_end_block(share.end_block);
  const auto write = [](RowDivision division, v1::Share::RowDivision& to) {
    to.set_of_streams(division.of_streams);
    to.set_of_prompts(division.of_prompts);
  };
  write(share.first_division, *wire.mutable_first_division());
  write(share.end_division, *wire.mutable_end_division());
  for (const auto& [layer, experts] : share.experts) {
    auto& entry = *wire.add_experts();
    entry.set_layer(layer);
    append<uint32_t>(*entry.mutable_experts(), experts);
  }
  if (share.portion) *wire.mutable_portion() = to_wire(*share.portion);
  return wire;
}

Share from_wire(const v1::Share& share) {
  const auto read = [](const v1::Share::RowDivision& division) {
    return RowDivision{division.of_streams(), division.of_prompts()};
  };
  Share result{.first_layer = share.first_layer(),
               .end_layer = share.end_layer(),
               .first_block = share.first_block(),
               .end_block = share.end_block(),
               .first_division = read(share.first_division()),
               .end_division = read(share.end_division())};
  for (const auto& entry : share.experts()) {
    result.experts[entry.layer()] = vector_of(entry.experts());
  }
  if (share.has_portion()) result.portion = from_wire(share.portion());
  return result;
}

v1::Capacity to_wire(const Capacity& capacity) {
  v1::Capacity wire;
  wire.set_pages(capacity.pages);
  wire.set_slots(capacity.slots);
  wire.set_step_tokens(capacity.step_tokens);
  wire.set_step_outputs(capacity.step_outputs);
  wire.set_key_type(enum_to_wire<v1::CacheType>(capacity.key_type));
  wire.set_value_type(enum_to_wire<v1::CacheType>(capacity.value_type));
  wire.set_snapshots(capacity.snapshots);
  wire.set_draft_tokens(capacity.draft_tokens);
  wire.set_mtp(capacity.mtp);
  wire.set_draft_model(capacity.draft_model);
  wire.set_borrow_from_rows(capacity.borrow_from_rows);
  return wire;
}

Capacity from_wire(const v1::Capacity& capacity) {
  return {.pages = capacity.pages(),
          .slots = capacity.slots(),
          .step_tokens = capacity.step_tokens(),
          .step_outputs = capacity.step_outputs(),
          .key_type = enum_from_wire("cache type", capacity.key_type(), CacheType::kQ4_0),
          .value_type = enum_from_wire("cache type", capacity.value_type(), CacheType::kQ4_0),
          .snapshots = capacity.snapshots(),
          .draft_tokens = capacity.draft_tokens(),
          .mtp = capacity.mtp(),
          .draft_model = capacity.draft_model(),
          .borrow_from_rows = capacity.borrow_from_rows()};
}

v1::Step to_wire(uint64_t number, const Batch& batch, std::span<const SampleRequest> samples) {
  v1::Step wire;
  wire.set_number(number);
  wire.set_draft_vocabulary(batch.draft_vocabulary);
  if (batch.urgent_guesses) wire.set_urgent_guesses(*batch.urgent_guesses);
  wire.set_guesses_ahead(batch.guesses_ahead);
  append<Token>(*wire.mutable_tokens(), batch.tokens);
  for (const Segment& segment : batch.segments) to_wire(segment, *wire.add_segments());
  for (const CacheCommand& command : batch.commands) {
    v1::CacheCommand& entry = *wire.add_commands();
    entry.set_kind(enum_to_wire<v1::CacheCommand::Kind>(command.kind));
    entry.set_from(command.from);
    entry.set_to(command.to);
    entry.set_position(command.position);
  }
  for (const SampleRequest& request : samples) *wire.add_samples() = to_wire(request);
  return wire;
}

Batch from_wire(const v1::Step& step) {
  Batch batch{.tokens = vector_of(step.tokens()),
              .draft_vocabulary = step.draft_vocabulary(),
              .guesses_ahead = step.guesses_ahead()};
  if (step.has_urgent_guesses()) batch.urgent_guesses = step.urgent_guesses();
  for (const v1::Segment& segment : step.segments()) batch.segments.push_back(from_wire(segment));
  for (const v1::CacheCommand& command : step.commands()) {
    batch.commands.push_back(
        {enum_from_wire("cache command", command.kind(), CacheCommand::Kind::kRestore),
         command.from(), command.to(), command.position()});
  }
  return batch;
}

SampleRequest from_wire(const v1::SampleRequest& request) {
  SampleRequest result{.params = {.temperature = request.temperature(),
                                  .top_k = request.top_k(),
                                  .top_p = request.top_p(),
                                  .min_p = request.min_p(),
                                  .presence_penalty = request.presence_penalty(),
                                  .frequency_penalty = request.frequency_penalty(),
                                  .repeat_penalty = request.repeat_penalty(),
                                  .penalty_window = request.penalty_window(),
                                  .seed = request.seed(),
                                  .logit_bias = biases_of(request)},
                       .position = request.position(),
                       .recent = vector_of(request.recent()),
                       .logprobs = request.logprobs(),
                       .top_logprobs = request.top_logprobs(),
                       .all_logits = request.all_logits(),
                       .allowed = from_wire(request.allowed()),
                       .recent_continues = request.recent_continues()};
  if (request.has_given()) result.given = request.given();
  if (request.has_bias_of_slot()) result.bias_of_slot = request.bias_of_slot();
  return result;
}

v1::Sample to_wire(const Sample& sample) {
  v1::Sample wire;
  wire.set_token(sample.token);
  wire.set_logprob(sample.logprob);
  for (const TokenLogprob& top : sample.top) {
    auto& entry = *wire.add_top();
    entry.set_token(top.token);
    entry.set_logprob(top.logprob);
  }
  append<float>(*wire.mutable_logits(), sample.logits);
  return wire;
}

Sample from_wire(const v1::Sample& sample) {
  Sample result{
      .token = sample.token(), .logprob = sample.logprob(), .logits = vector_of(sample.logits())};
  for (const auto& top : sample.top()) result.top.push_back({top.token(), top.logprob()});
  return result;
}

}  // namespace shoal
