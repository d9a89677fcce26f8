#include "engine/runtime/forward.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "engine/runtime/blocks/run.h"

namespace shoal {
namespace {

// In double precision: a float angle is off by a hundredth of a radian at long contexts.
void write_angles(const Rotary& rotary, const Batch& batch, std::vector<float>& angles) {
  angles.clear();
  for (const Segment& segment : batch.segments) {
    for (uint32_t position = segment.position; position < segment.end(); ++position) {
      const double at = static_cast<double>(position) - rotary.lag;
      for (const double each : rotary.frequencies)
        angles.push_back(static_cast<float>(rotary.magnitude * std::cos(at * each)));
      for (const double each : rotary.frequencies)
        angles.push_back(static_cast<float>(rotary.magnitude * std::sin(at * each)));
    }
  }
}

}  // namespace

Batch outputs_of(const Batch& batch) {
  Batch outputs;
  auto end = batch.tokens.begin();
  for (const Segment& segment : batch.segments) {
    const uint32_t count = segment.outputs;
    end += segment.length;
    if (count == 0) continue;
    outputs.tokens.insert(outputs.tokens.end(), end - count, end);
    outputs.segments.push_back({segment.slot, segment.end() - count, count, count, segment.pages});
  }
  return outputs;
}

std::vector<Rotary> rotaries_of(const ModelConfig& config, std::span<const float> divisors) {
  std::vector<Rotary> rotaries;
  for (const Angles& angles : config.angles)
    rotaries.push_back(config.rope.rotary(divisors, angles));
  return rotaries;
}

void Forward::begin(const Batch& batch) {
  for (size_t index = 0; index < rotaries.size(); ++index) {
    write_angles(rotaries[index], batch, host.angles.at(index));
  }
  turn_to(batch, 0);
}

void Forward::turn_to(const Batch& part, uint32_t first) {
  rows = part.rows();
  first_row = first;
  last_position = std::ranges::max_element(part.segments, {}, &Segment::end)->end() - 1;
  backend.begin_step(part);
  const size_t width = config.rope.size;
  for (size_t index = 0; index < rotaries.size(); ++index) {
    const std::span<const float> angles = host.angles.at(index);
    backend.upload(std::as_bytes(angles.subspan(first * width, rows * width)),
                   *scratch.angles.at(index));
  }
}

void Forward::narrow(const Batch& outputs) {
  const Rows selected{scratch.selected.get(), outputs.rows(), residual().width};
  backend.select_outputs(residual(), selected);
  backend.copy(*selected.buffer, 0, *lane->residual, 0,
               sizeof(float) * selected.count * selected.width);
  begin(outputs);
}

void Forward::embed(const Matrix& table, Rows output) const {
  backend.embed(table, config.tokens ? config.tokens->first : 0, output);
  all_reduce(output);
  if (config.scales.embedding != 1) backend.scale(output, config.scales.embedding);
}

void Forward::enter(const Matrix& table) const {
  embed(table, streams.count == 1 ? residual() : normed());
  if (streams.count != 1) backend.fill_streams(normed(), residual());
}

void Forward::read(const ReaderWeights& reader, Rows from, Rows write_weights, Rows to) const {
  auto [normalised, gates, projected] = temporaries(streams.temporaries(config.width));
  normalised.count = gates.count = projected.count = from.count;
  switch (streams.mixing) {
    case Streams::Mixing::kNone:
      return backend.norm(from, *reader.norm, config.epsilon, to);
    case Streams::Mixing::kGated: {
      backend.norm_streams(from, streams.count, *reader.norm, config.epsilon, normalised);
      const Projection both[] = {{&reader.down, projected}, {&reader.inject, write_weights}};
      backend.project(normalised, std::span(both, write_weights.width != 0 ? 2 : 1));
      backend.silu(projected, 1 / static_cast<float>(streams.count));
      backend.project(projected, {{{&reader.up, gates}}});
      return backend.read_gated(normalised, gates, write_weights, to);
    }
    case Streams::Mixing::kBalanced:
      projected.width = reader.down.shape.rows;
      if (reader.down) backend.project(from, {{{&reader.down, projected}}});
      backend.read_balanced(
          from,
          {projected, reader.scales.get(), reader.bases.get(), streams.balancing, config.epsilon},
          write_weights, to);
      return backend.norm(to, *reader.norm, config.epsilon, to);
  }
}

void Forward::norm_in_place(const ReaderWeights& norm) const {
  backend.layer_norm(residual(), *norm.norm, *norm.norm_bias, config.epsilon);
}

void Forward::layer(const HeldLayer& held) {
  for (size_t index = 0; index < held.size(); ++index) block_for(held[index], {0, rows});
}

// Operations take a buffer's first rows. So rows that begin later are moved there for the while.
void Forward::block_for(const HeldBlock& block, Range some) {
  if (some.empty()) return;
  const uint64_t row = sizeof(float) * residual().width;
  const Buffer& front = *lane->residual;
  const uint32_t all = std::exchange(rows, some.size());
  if (some.first != 0) {
    backend.copy(front, 0, *scratch.spare_rows, 0, all * row);
    backend.copy(*scratch.spare_rows, some.first * row, front, 0, rows * row);
  }
  open_block(block);
  close_block();
  if (some.first != 0) {
    backend.copy(front, 0, *scratch.spare_rows, some.first * row, rows * row);
    backend.copy(*scratch.spare_rows, 0, front, 0, all * row);
  }
  rows = all;
}

// Where a result is simply added to the residual, the body can add it there itself.
Rows Forward::terms() const {
  return config.scales.update == 1 && streams.count == 1 ? residual()
                                                         : view(lane->update, config.width);
}

void Forward::open_block(const HeldBlock& block) {
  // It reads and writes every stream itself, and has no result for partners to sum.
  if (const auto* body = std::get_if<Ngrams>(&block.body))
    return run(*body, *this, block, residual(), residual());
  // Only encoders do, and they have no partners.
  if (streams.norms_after) {
    backend.copy(*lane->residual, 0, *scratch.normed, 0, sizeof(float) * rows * config.width);
    std::visit([&](const auto& body) { run(body, *this, block, normed(), residual()); },
               block.body);
    return norm_in_place(block.weights.reader);
  }
  read(block.weights.reader, residual(), write_weights(), normed());
  const Rows sum = terms();
  // The residual so far must be counted once, so only the first partner's terms start from it.
  const bool is_first = peers.partners == nullptr || peers.partners->rank() == 0;
  if (sum.buffer != residual().buffer || !is_first) {
    backend.copy(*scratch.zeros, 0, *sum.buffer, 0, sizeof(float) * rows * config.width);
  }
  std::visit([&](const auto& body) { run(body, *this, block, normed(), sum); }, block.body);
  if (peers.partners != nullptr) exchange.emplace(begin_exchange(sum));
  block_is_open = true;
}

void Forward::close_block() {
  if (!std::exchange(block_is_open, false)) return;
  const Rows sum = terms();
  if (exchange) exchange->finish(host.rows);
  if (streams.count != 1) return backend.write_streams(sum, write_weights(), residual());
  if (sum.buffer != residual().buffer) backend.add(sum, config.scales.update, residual());
}

void Forward::only_cache(const HeldLayer& held) const {
  const HeldBlock block = held[0];
  read(block.weights.reader, residual(), normed());
  std::visit(
      [&](const auto& body) {
        if constexpr (requires { cache(body, *this, block, normed()); })
          cache(body, *this, block, normed());
      },
      block.body);
}

void Forward::only_settle(const HeldLayer& held) const {
  for (size_t index = 0; index < held.size(); ++index) {
    const HeldBlock block = held[index];
    std::visit(
        [&](const auto& body) {
          if constexpr (requires { settle(body, *this, block); }) settle(body, *this, block);
        },
        block.body);
  }
}

Rows Forward::final_states(const ReaderWeights& exit, uint32_t outputs) const {
  const Rows selected{scratch.selected.get(), outputs, residual().width};
  const Rows states{scratch.normed.get(), outputs, config.width};
  backend.select_outputs(residual(), selected);
  read(exit, selected, states);
  return states;
}

void Forward::head(const ReaderWeights& exit, const Matrix& output, uint32_t outputs) const {
  logits_of(final_states(exit, outputs), output);
}

void Forward::logits_of(Rows states, const Matrix& output) const {
  const Rows logits{scratch.logits.get(), states.count, own_tokens().size()};
  if (logits.width == 0) return;
  backend.project(states, {{{&output, logits}}});
  if (config.scales.logits != 1) backend.scale(logits, config.scales.logits);
}

Rotation Forward::rotation(uint32_t angles, const Buffer* norm, uint32_t heads,
                           uint32_t head_size) const {
  const Rope& rope = config.rope;
  return {.norm = norm,
          .epsilon = config.epsilon,
          .angles = view(scratch.angles.at(angles), rope.size),
          .heads = heads,
          .head_size = head_size,
          .adjacent = rope.adjacent,
          .first = rope.trailing ? head_size - rope.size : 0};
}

void Forward::all_reduce(Rows terms) const {
  if (peers.partners == nullptr) return;
  AllReduce sum = begin_exchange(terms);
  // Exchanges end in the order in which they began, and the other half's is older.
  if (other_half != nullptr) other_half->close_block();
  sum.finish(host.rows);
}

AllReduce Forward::begin_exchange(Rows terms) const {
  using enum AllReduce::Sending;
  return {backend, *peers.partners, terms, other_half != nullptr ? kAtOnce : kInPieces};
}

}  // namespace shoal
