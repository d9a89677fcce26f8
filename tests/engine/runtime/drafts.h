// Holds a shard's drafts and snapshots to plain decoding, bit for bit.
#pragma once

#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "tests/engine/runtime/shards.h"

namespace shoal::testing {

inline Capacity capacity_for_drafts(bool mtp) {
  Capacity capacity = kCapacity;
  capacity.snapshots = 2;
  capacity.draft_tokens = 11;
  capacity.mtp = mtp;
  return capacity;
}

// Takes a text through some stages, whose last is made to draw that text.
class Rehearsal {
 public:
  using Run = std::function<std::vector<Draw>(const Batch&, std::span<const SampleRequest>)>;

  Rehearsal(Run run, bool guesses) : run_(std::move(run)), guesses_(guesses) {
    std::iota(pages_.begin(), pages_.end(), 0);
  }
  Rehearsal(std::initializer_list<Shard*> stages, bool guesses)
      : Rehearsal(
            [stages = std::vector(stages)](const Batch& batch, auto requests) {
              std::span<const float> activations;
              for (Shard* stage : std::span(stages).first(stages.size() - 1)) {
                activations = stage->run(batch, activations);
              }
              return stages.back()->sample(batch, activations, requests);
            },
            guesses) {}

  static Token text(uint32_t position) { return static_cast<Token>(position * 37 % 251); }

  // A prompt, and then a token at a time: what all else must equal.
  void decode(uint32_t prompt, uint32_t length) {
    send(0, prompt - 1, prompt, 0, 0);
    for (uint32_t position = prompt - 1; position < length; ++position) {
      plain_[position] = send(position, position + 1, length, 0, 1)[0];
    }
    prompt_ = prompt;
  }

  // The same text again, by drafts that come in pieces and go wrong at random, and with moves to
  // other slots and pages.
  void wander(uint32_t seed) {
    std::mt19937 engine(seed);
    const auto up_to = [&](uint32_t most) { return static_cast<uint32_t>(engine() % (most + 1)); };
    const uint32_t length = plain_.rbegin()->first + 1;
    slot_ = 1;
    settled_ = 0;
    std::iota(pages_.begin(), pages_.end(), kPages);
    send(0, prompt_ - 1, length, 0, 0);
    for (uint32_t position = prompt_ - 1, round = 0; position < length; ++round) {
      const uint32_t end = std::min(position + 1 + up_to(11), length);
      const uint32_t wrong = position + 1 + up_to(end - position - 1);
      snapshot_ = {position + 1, 0};
      for (uint32_t first = position; first < end;) {
        const uint32_t stop = std::min(first + 1 + up_to(5), end);
        // Sometimes the earlier pieces have been verified by now.
        const uint32_t verified = up_to(1) == 0 ? 0 : std::min(first, wrong);
        const uint32_t sure = std::max({settled_, position + 1, verified});
        const std::vector<Draw> draws = send(first, stop, wrong, stop - sure, stop - first);
        compare(draws, first, wrong);
        first = stop;
      }
      if (round % 4 == 1) {
        commands_ = {{CacheCommand::Kind::kSave, slot_, 1, settled_}};
        position = move_to(1, settled_);
      } else {
        position = round % 4 == 3 ? move_to(0, position + 1) : wrong;
      }
    }
  }

 private:
  static constexpr uint32_t kPages = 5;

  // The tokens from `wrong` on are not the text's.
  std::vector<Draw> send(uint32_t first, uint32_t end, uint32_t wrong, uint32_t undoable,
                         uint32_t outputs) {
    Segment segment{slot_, first, end - first, outputs, pages_, first - settled_, undoable};
    segment.drafts = guesses_ && outputs != 0 ? 2 : 0;
    if (snapshot_) segment.snapshots = {*std::exchange(snapshot_, std::nullopt)};
    settled_ = segment.settled();
    Batch batch{.segments = {segment}, .commands = std::exchange(commands_, {})};
    std::vector<SampleRequest> requests;
    for (uint32_t position = first; position < end; ++position) {
      batch.tokens.push_back(text(position) + (position < wrong ? 0 : 1));
      if (position + outputs < end) continue;
      requests.push_back({.params = {.temperature = 0, .logit_bias = {{text(position + 1), 1e4}}},
                          .position = position + 1,
                          .all_logits = true});
    }
    return run_(batch, requests);
  }

  void compare(const std::vector<Draw>& draws, uint32_t first, uint32_t wrong) const {
    const uint32_t last_drawn = std::min(first + static_cast<uint32_t>(draws.size()), wrong) - 1;
    for (uint32_t position = first; const Draw& draw : draws) {
      EXPECT_EQ(draw.skipped, position > last_drawn) << position;
      EXPECT_EQ(draw.drafts.size(), guesses_ && position == last_drawn ? 2 : 0) << position;
      const Draw& plain = plain_.at(position++);
      EXPECT_TRUE(draw.skipped || draw.sample == plain.sample) << position - 1;
      EXPECT_TRUE(draw.drafts.empty() || draw.drafts == plain.drafts) << position - 1;
    }
  }

  uint32_t move_to(uint32_t snapshot, uint32_t position) {
    slot_ = (slot_ + 1) % kCapacity.slots;
    settled_ = position;
    uint32_t& page = pages_[position / kPageTokens];
    commands_.push_back({CacheCommand::Kind::kRestore, snapshot, slot_, position});
    commands_.push_back({CacheCommand::Kind::kCopyPage, page, next_page_});
    page = next_page_++;
    return position;
  }

  Run run_;
  bool guesses_;
  std::map<uint32_t, Draw> plain_;  // by the position of the token that goes in
  uint32_t prompt_ = 0;
  uint32_t slot_ = 0;
  uint32_t settled_ = 0;
  std::vector<uint32_t> pages_ = std::vector<uint32_t>(kPages);
  uint32_t next_page_ = 2 * kPages;
  // For the next step.
  std::optional<SnapshotPoint> snapshot_;
  std::vector<CacheCommand> commands_;
};

}  // namespace shoal::testing
