#include "coordinator/gateway/api/block_format.h"

#include "coordinator/gateway/api/spelling.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {

LazyText BlockFormat::whole(const std::vector<ReplyEvent>& sums) {
  const ReplyEvent& sum = sums.front();
  add_all(sum);
  return LazyText(body(*sum.end, *sum.usage));
}

std::string BlockFormat::event(const ReplyEvent& event) {
  std::string events = add_all(event);
  if (event.end) events += closing(*event.end, *event.usage);
  return events;
}

std::string BlockFormat::add_all(const ReplyEvent& event) {
  using Kind = Block::Kind;
  const ReplyDelta& delta = event.delta;
  std::string events;
  // What a token adds to an open call comes before its text, and a new call after.
  for (const CallDelta& call : delta.calls) {
    if (call.name.empty()) events += add(Kind::kCall, "", call.arguments);
  }
  events += add(Kind::kReasoning, "", delta.reasoning);
  events += add(Kind::kText, "", delta.content);
  for (const CallDelta& call : delta.calls) {
    if (!call.name.empty()) events += add(Kind::kCall, call.name, call.arguments);
  }
  if (!event.end || blocks_.empty()) return events;
  blocks_.back().cut_short = event.end->outcome == Outcome::kLength;
  return events + end_last();
}

std::string BlockFormat::add(Block::Kind kind, const std::string& name, const std::string& text) {
  if (name.empty() && text.empty()) return "";
  std::string events;
  if (blocks_.empty() || blocks_.back().kind != kind || !name.empty()) {
    if (!blocks_.empty()) events = end_last();
    blocks_.push_back({.kind = kind, .id = random_id(""), .name = name});
    events += block_began(blocks_.back(), blocks_.size() - 1);
  }
  blocks_.back().text += text;
  return text.empty() ? events : events + block_grew(blocks_.back(), blocks_.size() - 1, text);
}

std::string BlockFormat::end_last() { return block_ended(blocks_.back(), blocks_.size() - 1); }

}  // namespace shoal::gateway
