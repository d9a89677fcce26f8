#include "engine/runtime/forward.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "engine/runtime/blocks/run.h"

namespace shoal {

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

void Forward::begin(const Batch& batch) {
  // In double precision: a float angle is off by a hundredth of a radian at long contexts.
  host.angles.clear();
  for (const Segment& segment : batch.segments) {
    for (uint32_t position = segment.position; position < segment.end(); ++position) {
      for (const double each : rotary.frequencies)
        host.angles.push_back(static_cast<float>(rotary.magnitude * std::cos(position * each)));
      for (const double each : rotary.frequencies)
        host.angles.push_back(static_cast<float>(rotary.magnitude * std::sin(position * each)));
    }
  }
  turn_to(batch, 0);
}

void Forward::turn_to(const Batch& part, uint32_t first_row) {
  rows = part.rows();
  backend.begin_step(part);
  const size_t width = config.rope.size;
  backend.upload(std::as_bytes(std::span(host.angles).subspan(first_row * width, rows * width)),
                 *scratch.angles);
}

void Forward::narrow(const Batch& outputs) {
  backend.select_outputs(residual(), {scratch.normed.get(), outputs.rows(), config.width});
  backend.copy(*scratch.normed, 0, *lane->residual, 0,
               sizeof(float) * outputs.rows() * config.width);
  begin(outputs);
}

void Forward::embed(const Matrix& table, Rows output) const {
  backend.embed(table, config.tokens ? config.tokens->first : 0, output);
  all_reduce(output);
  if (config.scales.embedding != 1) backend.scale(output, config.scales.embedding);
}

void Forward::layer(const HeldLayer& held) {
  for (size_t index = 0; index < held.size(); ++index) block_for(held[index], {0, rows});
}

// Operations take a buffer's first rows. So rows that begin later are moved there for the while.
void Forward::block_for(const HeldBlock& block, Range some) {
  if (some.empty()) return;
  const uint64_t row = sizeof(float) * config.width;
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
  return config.scales.update == 1 ? residual() : view(lane->update, config.width);
}

void Forward::open_block(const HeldBlock& block) {
  backend.norm(residual(), *block.weights.norm, config.epsilon, normed());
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
  if (sum.buffer != residual().buffer) backend.add(sum, config.scales.update, residual());
}

void Forward::only_cache(const HeldLayer& held) const {
  const HeldBlock block = held[0];
  backend.norm(residual(), *block.weights.norm, config.epsilon, normed());
  cache(std::get<Attention>(block.body), *this, block, normed());
}

void Forward::only_settle(const HeldLayer& held) const {
  for (size_t index = 0; index < held.size(); ++index) {
    const HeldBlock block = held[index];
    std::visit([&](const auto& body) { settle(body, *this, block); }, block.body);
  }
}

void Forward::head(const Buffer& norm, const Matrix& output, uint32_t outputs) const {
  const Rows last{scratch.normed.get(), outputs, config.width};
  backend.select_outputs(residual(), last);
  backend.norm(last, norm, config.epsilon, last);
  logits_of(last, output);
}

void Forward::logits_of(Rows states, const Matrix& output) const {
  const Rows logits{scratch.logits.get(), states.count, own_tokens().size()};
  if (logits.width == 0) return;
  backend.project(states, {{{&output, logits}}});
  if (config.scales.logits != 1) backend.scale(logits, config.scales.logits);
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
