#include "worker/stage.h"

#include <algorithm>
#include <cmath>

#include "engine/backend/backend.h"
#include "engine/base/error.h"
#include "proto/transport/socket_pump.h"
#include "proto/wire/wire.h"

namespace shoal::worker {
namespace {

// The kernel's buffers carry smaller activations from stage to stage with no help.
constexpr size_t kLeastPumpedBytes = 256 << 10;

}  // namespace

Stage::Stage(const LinkContext& context, Shard& shard, const ModelLayout& layout,
             const Share& share, const v1::Load& load, bool waits_for_device)
    : taker_(context.waiter.taker()),
      shard_(shard),
      config_(layout.config),
      name_(concat("the stage of layers ", share.first_layer, " to ", share.end_layer - 1,
                   " on worker ", load.name())),
      has_head_(share.has_head(config_)),
      // With partners or expert hosts, it is back at its sockets after every block.
      needs_pump_(waits_for_device && !(share.embeds() && has_head_) && load.partners().empty() &&
                  load.expert_hosts().empty()),
      sampling_memory_(config_.vocabulary) {
  if (share.portion) {
    partners_.emplace(context, layout, *share.portion, load);
  } else {
    experts_.emplace(context, config_, share, load);
  }
  if ((is_owner() && !has_head_) == load.next_stage().empty()) {
    fail("the owner of every stage but the last, and no other worker, needs a next stage");
  }
  if (!load.next_stage().empty()) next_.emplace(context, load.next_stage());
}

std::optional<v1::StepResult> Stage::run(v1::Step step, const Answer& answer_early) {
  const uint64_t number = step.number();
  last_step_ = number;
  began_ = taker_.own_time();
  if (experts_) experts_->begin_step(number);
  if (partners_) partners_->begin_step(step);
  v1::StepResult result;
  try {
    const Batch batch = from_wire(step);
    // A large step's neighbours are likely large too, and must travel while it is computed.
    const bool is_large =
        sizeof(float) * batch.rows() * config_.residual_width() >= kLeastPumpedBytes;
    std::optional<SocketPump> pump;
    if (is_large && needs_pump_) pump.emplace();
    if (batch.outputs() != static_cast<uint32_t>(step.samples_size())) {
      fail("the step has ", batch.outputs(), " outputs but ", step.samples_size(), " samples");
    }
    if (!has_head_) {
      const std::span<const float> rows = shard_.run(batch, span_of(step.activations()), peers());
      if (next_) pass_on(std::move(step), rows);
      return std::nullopt;
    }
    result = sample(step, batch, answer_early);
  } catch (const Abandoned&) {
    throw;
  } catch (const StepLost&) {
    throw;  // as a passing fault, after which the coordinator computes the sequences again
  } catch (const std::exception& error) {
    result.set_number(number);
    result.set_error(concat(name_, ": ", error.what()));
    if (partners_) partners_->give_up(error.what());
  }
  return result;
}

void Stage::pass_on(v1::Step step, std::span<const float> activations) {
  step.clear_activations();
  append(*step.mutable_activations(), activations);

  // A NaN is blamed on the stage that made it, and goes no further.
  std::span<float> rest(step.mutable_activations()->mutable_data(), activations.size());
  for (uint32_t index = 0; const v1::Segment& segment : step.segments()) {
    const std::span<float> rows = rest.first(size_t{segment.length()} * config_.residual_width());
    rest = rest.subspan(rows.size());
    if (!std::ranges::all_of(rows, [](float value) { return std::isfinite(value); })) {
      step.mutable_spoiled()->insert({index, name_ + ": an activation is NaN or infinite"});
      std::ranges::fill(rows, 0.0F);
    }
    ++index;
  }

  step.add_stage_seconds(static_cast<float>(seconds_so_far()));
  v1::PeerMessage message;
  *message.mutable_step() = std::move(step);
  next_->send(message);
}

v1::StepResult Stage::sample(const v1::Step& step, const Batch& batch, const Answer& answer_early) {
  // A few bytes unpack into a mask of half a megabyte, so the outputs are counted first.
  shard_.check(batch);
  std::vector<SampleRequest> requests;
  for (int row = 0; const Segment& segment : batch.segments) {
    for (uint32_t output = 0; output < segment.outputs; ++output) {
      requests.push_back(from_wire(step.samples(row++)));
      sampling_memory_.complete(requests.back(), segment.slot, segment.end());
    }
  }
  const auto with_urgent_guesses = [&](std::span<const Draw> draws) {
    v1::StepResult early = result_of(step, draws);
    early.set_is_early(true);
    answer_early(std::move(early));
  };
  v1::StepResult result = result_of(step, shard_.sample(batch, span_of(step.activations()),
                                                        requests, peers(), with_urgent_guesses));
  const GuesserWork guessing = shard_.guesser_work();
  *result.mutable_stage_seconds() = step.stage_seconds();
  result.add_stage_seconds(static_cast<float>(seconds_so_far() - guessing.seconds));
  result.set_guessing_seconds(static_cast<float>(guessing.seconds));
  result.set_new_guesses(guessing.new_guesses);
  result.set_guessed_ahead(guessing.guessed_ahead);
  return result;
}

v1::StepResult Stage::result_of(const v1::Step& step, std::span<const Draw> draws) const {
  v1::StepResult result;
  result.set_number(step.number());
  *result.mutable_spoiled() = step.spoiled();
  for (uint32_t index = 0; const v1::Segment& segment : step.segments()) {
    const auto spoiled = step.spoiled().find(index++);
    for (uint32_t output = 0; output < segment.outputs(); ++output) {
      const Draw& draw = draws[result.samples_size()];
      v1::Sample& sample = *result.add_samples();
      if (spoiled != step.spoiled().end()) {
        sample.set_error(spoiled->second);
      } else if (draw.skipped) {
        sample.set_skipped(true);
      } else if (!draw.error.empty()) {
        sample.set_error(concat(name_, ": ", draw.error));
      } else {
        sample = to_wire(draw.sample);
        for (const Sample& draft : draw.drafts) sample.add_drafts(draft.token);
      }
    }
  }
  return result;
}

}  // namespace shoal::worker
