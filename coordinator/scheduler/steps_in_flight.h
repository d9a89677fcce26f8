#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/generation.h"
#include "coordinator/scheduler/step.h"

namespace shoal {

// What must be remembered of a segment to read its answer.
struct SentSegment {
  RequestId request = 0;
  uint32_t end = 0;
  uint32_t outputs = 0;
};

struct AnsweredStep {
  uint64_t number = 0;
  std::vector<SentSegment> segments;
  std::optional<std::string> failure;
  std::vector<RowResult> rows;  // unless it failed, one for each output of each segment
  SpoiledSegments spoiled;
};

// Numbers one epoch's steps, and owns their answers until those of all earlier steps have come: a
// token means nothing if an earlier chunk of its prompt has failed. One thread at a time may call.
class StepsInFlight {
 public:
  uint32_t size() const { return static_cast<uint32_t>(steps_.size()); }
  uint64_t next_number() const { return next_number_; }

  // The step of `next_number()` is being sent.
  void add(std::vector<SentSegment> segments);
  // These do nothing unless the step is in flight and unanswered. The wrong number of rows is a
  // failure.
  void note_done(uint64_t number, std::vector<RowResult> rows, SpoiledSegments spoiled);
  void note_failed(uint64_t number, const std::string& cause);
  // The earliest step, if it has been answered.
  std::optional<AnsweredStep> take_answered();

 private:
  struct Entry {
    AnsweredStep step;
    bool answered = false;
  };

  Entry* find_unanswered(uint64_t number);

  std::deque<Entry> steps_;
  uint64_t next_number_ = 1;
};

}  // namespace shoal
