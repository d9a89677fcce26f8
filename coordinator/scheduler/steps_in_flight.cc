#include "coordinator/scheduler/steps_in_flight.h"

#include <utility>

#include "engine/base/error.h"

namespace shoal {

void StepsInFlight::add(std::vector<SentSegment> segments) {
  steps_.push_back({.step = {.number = next_number_++, .segments = std::move(segments)}});
}

void StepsInFlight::note_done(uint64_t number, std::vector<RowResult> rows,
                              SpoiledSegments spoiled) {
  Entry* entry = find_unanswered(number);
  if (entry == nullptr) return;
  uint32_t outputs = 0;
  for (const SentSegment& segment : entry->step.segments) outputs += segment.outputs;
  if (rows.size() != outputs) {
    entry->step.failure = concat("the last stage returned ", rows.size(), " rows for a step with ",
                                 outputs, " outputs");
  }
  entry->step.rows = std::move(rows);
  entry->step.spoiled = std::move(spoiled);
  entry->answered = true;
}

void StepsInFlight::note_failed(uint64_t number, const std::string& cause) {
  Entry* entry = find_unanswered(number);
  if (entry == nullptr) return;
  entry->step.failure = cause;
  entry->answered = true;
}

std::optional<AnsweredStep> StepsInFlight::take_answered() {
  if (steps_.empty() || !steps_.front().answered) return std::nullopt;
  std::optional<AnsweredStep> step = std::move(steps_.front().step);
  steps_.pop_front();
  return step;
}

StepsInFlight::Entry* StepsInFlight::find_unanswered(uint64_t number) {
  for (Entry& entry : steps_) {
    if (entry.step.number == number && !entry.answered) return &entry;
  }
  return nullptr;
}

}  // namespace shoal
