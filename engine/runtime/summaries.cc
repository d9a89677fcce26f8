#include "engine/runtime/summaries.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shoal {
namespace {

std::span<const float> row_of(std::span<const float> table, size_t index, size_t width) {
  return table.subspan(index * width, width);
}

double dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

float score_of(const EncoderEnds& ends, std::span<const float> state) {
  double score = ends.scorer_bias[0];
  for (size_t i = 0; i < state.size(); ++i) {
    const double pooled = dot(row_of(ends.pooler, i, state.size()), state) + ends.pooler_bias[i];
    score += ends.scorer[i] * std::tanh(pooled);
  }
  return static_cast<float>(score);
}

// `states` has a row for each of a text's tokens.
void append_summary(const ModelConfig& config, const EncoderEnds& ends,
                    std::span<const float> states, std::vector<float>& rows) {
  const size_t width = config.width;
  if (config.summary == Summary::kScore) return rows.push_back(score_of(ends, states.first(width)));
  if (config.summary == Summary::kFirst) states = states.first(width);
  if (config.summary == Summary::kLast) states = states.last(width);
  const size_t count = states.size() / width;
  rows.resize(rows.size() + width);
  const std::span<float> mean = std::span(rows).last(width);
  for (size_t token = 0; token < count; ++token) {
    std::ranges::transform(mean, row_of(states, token, width), mean.begin(), std::plus());
  }
  for (float& value : mean) value /= static_cast<float>(count);
}

}  // namespace

void check_texts(const ModelConfig& config, const Batch& batch) {
  for (const Segment& segment : batch.segments) {
    if (segment.outputs > 1) fail("a step asks for ", segment.outputs, " summaries of one text");
    if (config.is_encoder && (segment.position != 0 || segment.length > config.context)) {
      fail("an encoder reads whole texts of up to ", config.context, " tokens, and a step has ",
           "those from ", segment.position, " to ", segment.end());
    }
  }
}

void enter_encoder(const Forward& forward, const Weights& weights, const Batch& batch) {
  const size_t width = forward.config.width;
  std::vector<float>& places = forward.host.rows;
  places.resize(batch.rows() * width);
  auto next = places.begin();
  for (const Segment& segment : batch.segments) {
    for (uint32_t position = 0; position < segment.length; ++position) {
      const size_t part = segment.first_part != 0 && position >= segment.first_part ? 1 : 0;
      next = std::ranges::transform(row_of(weights.ends.positions, position, width),
                                    row_of(weights.ends.parts, part, width), next, std::plus())
                 .out;
    }
  }
  forward.backend.upload(std::as_bytes(std::span(places)), *forward.scratch.normed);
  forward.backend.add(forward.normed(), 1, forward.residual());
  forward.norm_in_place(weights.entry);
}

std::span<const float> summarise(const Forward& forward, const Weights& weights, const Batch& batch,
                                 std::vector<float>& room) {
  const ModelConfig& config = forward.config;
  room.clear();
  if (batch.outputs() == 0) return room;
  if (!config.is_encoder) {
    room.resize(size_t{batch.outputs()} * config.width);
    const Rows states = forward.final_states(weights.exit, batch.outputs());
    forward.backend.download(*states.buffer, std::as_writable_bytes(std::span(room)));
    return room;
  }
  std::vector<float>& states = forward.host.rows;
  states.resize(size_t{batch.rows()} * config.width);
  forward.backend.download(*forward.residual().buffer, std::as_writable_bytes(std::span(states)));
  for (size_t first = 0; const Segment& segment : batch.segments) {
    const auto own = std::span(states).subspan(first, size_t{segment.length} * config.width);
    if (segment.outputs != 0) append_summary(config, weights.ends, own, room);
    first += own.size();
  }
  return room;
}

}  // namespace shoal
