// The dialect of Granite 3. A turn's calls are one JSON list:
//
//   <|tool_call|>[{"name": NAME, "arguments": {...}}, ...]
//
// Its models also write <tool_call> for that token, or nothing. Granite 4 speaks Qwen's JSON.
#include <array>

#include "coordinator/text/calls/json_call_reader.h"
#include "coordinator/text/dialects/dialect.h"

namespace shoal {
namespace {

constexpr Tags kCall = {.open = "<|tool_call|>"};
constexpr Tags kSpeltOutCall = {"<tool_call>", "</tool_call>"};
constexpr auto kEndTokens = std::to_array<std::string_view>({"<|end_of_text|>"});

constexpr std::array kForms = {
    CallForm{.opening = kCall.open,
             .make_reader = [](const CallContext&) { return make_json_list_reader(kCall.open); }},
    CallForm{.opening = ",",
             .trust = CallForm::Trust::kInList,
             .make_reader = [](const CallContext&) { return make_json_call_reader(",", ""); }},
    CallForm{.opening = kSpeltOutCall.open,
             .make_reader =
                 [](const CallContext&) { return make_json_list_reader(kSpeltOutCall.open); }},
    CallForm{.opening = "[",
             .trust = CallForm::Trust::kAtStart,
             .make_reader = [](const CallContext&) { return make_json_list_reader(""); }}};
constexpr auto kAfterCall = std::to_array<std::string_view>({"]", ",]", "}", kSpeltOutCall.close});

// Its templates print no calls. They give the tools a turn, as "tools" or "available_tools".
bool is_spoken_in(std::string_view rendered) {
  return rendered.find("tools<|end_of_role|>") != std::string_view::npos;
}

CallGrammar::Rule add_call_rule(CallGrammar& grammar) { return grammar.json_call("arguments"); }

std::vector<std::string> triggers(const std::string& /*tool*/) { return {std::string(kCall.open)}; }

}  // namespace

constexpr Dialect kGranite = {.thinking = kThinkTags,
                              .call = kCall,
                              .end_tokens = kEndTokens,
                              .forms = kForms,
                              .after_call = kAfterCall,
                              .list = CallList{"<|tool_call|>[", ",", "]"},
                              .history = CallList{"<|tool_call|>[", ", ", "]"},
                              .is_spoken_in = is_spoken_in,
                              .add_call_rule = add_call_rule,
                              .triggers = triggers};

}  // namespace shoal
