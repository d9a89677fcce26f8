#include "coordinator/text/chat/tool_results.h"

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "coordinator/text/chat/messages.h"

namespace shoal {
namespace {

using jinja::List;
using jinja::Value;

// Empty if it has none. It lasts as long as `owner`.
std::string_view text_field(const Value& owner, std::string_view key) {
  const Value* field = owner.dict().find(key);
  return field != nullptr && field->is_string() ? std::string_view(field->str()) : "";
}

Value missing_result(const Value& call) {
  return with_field(make_message("tool", Value::of_text("[This call has no result.]")),
                    "tool_call_id", Value::of_text(text_field(call, "id"), Origin::kClient));
}

Value late_result(const Value& result, const Value& call) {
  constexpr size_t kLongestName = 128;
  const std::string_view name = text_field(*call.dict().find("function"), "name");
  MarkedText text("[The result of an earlier call of ", Origin::kTemplate);
  text.append(name.size() <= kLongestName ? name : "a tool", Origin::kClient);
  text.append("]\n");
  text.append(content_of(result).text());
  return with_field(result, "content", std::move(text));
}

class ResultSorter {
 public:
  // `replies` are all the messages between the turn that made `calls` and the assistant's next.
  void add_replies(const List& calls, std::span<const Value> replies, std::vector<Value>& out) {
    // Some clients give every call the same id, so each result takes the first that is left.
    std::multimap<std::string_view, size_t> unanswered;
    for (size_t i = 0; i < calls.size(); ++i) unanswered.emplace(text_field(calls[i], "id"), i);

    std::vector<Value> results(calls.size());
    std::vector<Value> unpaired;
    std::vector<Value> others;
    for (const Value& reply : replies) {
      const std::string_view id = text_field(reply, "tool_call_id");
      const auto place = unanswered.lower_bound(id);
      if (!has_role(reply, "tool")) {
        others.push_back(reply);
      } else if (place != unanswered.end() && place->first == id) {
        results[place->second] = reply;
        unanswered.erase(place);
      } else if (const auto earlier = overdue_.extract(id)) {
        others.push_back(late_result(reply, *earlier.mapped()));
      } else {
        (calls.empty() ? others : unpaired).push_back(reply);
      }
    }

    auto spare = unpaired.begin();
    for (size_t i = 0; i < calls.size(); ++i) {
      if (!results[i].is_undefined()) continue;
      const std::string_view id = text_field(calls[i], "id");
      if (spare != unpaired.end()) {
        results[i] = *spare++;
      } else if (!id.empty()) {
        overdue_[id] = &calls[i];
      }
    }
    const auto is_result = [](const Value& message) { return has_role(message, "tool"); };
    if (std::ranges::none_of(others, is_result)) {
      while (!results.empty() && results.back().is_undefined()) results.pop_back();
    }
    for (size_t i = 0; i < results.size(); ++i) {
      out.push_back(results[i].is_undefined() ? missing_result(calls[i]) : results[i]);
    }
    out.insert(out.end(), spare, unpaired.end());
    out.insert(out.end(), others.begin(), others.end());
  }

 private:
  std::map<std::string_view, const Value*> overdue_;  // earlier turns' calls with no result, by id
};

}  // namespace

std::vector<Value> with_results_in_order(const std::vector<Value>& messages) {
  const auto is_assistants = [](const Value& message) { return has_role(message, "assistant"); };
  auto turn = std::ranges::find_if(messages, is_assistants);
  std::vector<Value> ordered(messages.begin(), turn);
  ResultSorter sorter;
  while (turn != messages.end()) {
    const auto next_turn = std::find_if(turn + 1, messages.end(), is_assistants);
    ordered.push_back(*turn);
    sorter.add_replies(calls_of(*turn), {turn + 1, next_turn}, ordered);
    turn = next_turn;
  }
  return ordered;
}

std::vector<Value> with_one_call_a_turn(const std::vector<Value>& messages) {
  std::vector<Value> turns;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value& message = *next++;
    if (calls_of(message).size() < 2) {
      turns.push_back(message);
      continue;
    }
    Value turn = message;
    for (const Value& call : calls_of(message)) {
      turns.push_back(with_field(turn, "tool_calls", List({call})));
      if (next != messages.end() && has_role(*next, "tool")) turns.push_back(*next++);
      turn = make_message("assistant", MarkedText());
    }
  }
  return turns;
}

}  // namespace shoal
