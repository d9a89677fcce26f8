// The dialect of Qwen3 and Qwen2.5, which they have from Hermes:
//
//   <tool_call>
//   {"name": NAME, "arguments": {...}}
//   </tool_call>
#include "coordinator/text/calls/json_call_reader.h"
#include "coordinator/text/dialects/qwen.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

using qwen::kCall;

constexpr std::array kForms = {qwen::kJsonForm, qwen::kXmlForm, qwen::kUntaggedJsonForm,
                               qwen::kUntaggedXmlForm};
constexpr auto kAfterCall = std::to_array<std::string_view>({kCall.close, "}"});
constexpr CallList kHistory = {"<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"};

bool is_spoken_in(std::string_view rendered) {
  return rendered.find(R"("probe")", rendered.rfind(kCall.open)) != std::string_view::npos;
}

CallGrammar::Rule add_call_rule(CallGrammar& grammar) {
  return grammar.sequence({grammar.literal(kCall.open), grammar.gap(),
                           grammar.json_call("arguments"), grammar.gap(),
                           grammar.literal(kCall.close)});
}

std::vector<std::string> triggers(const std::string& /*tool*/) {
  return {concat(kCall.open, "\n"), concat(kCall.open, "{")};
}

}  // namespace

std::unique_ptr<CallReader> qwen::make_json_reader(const CallContext& /*context*/) {
  return make_json_call_reader(kCall.open, kCall.close);
}

std::unique_ptr<CallReader> qwen::make_untagged_json_reader(const CallContext& /*context*/) {
  return make_json_call_reader("", kCall.close);
}

constexpr Dialect kQwenJson = {.thinking = kThinkTags,
                               .call = kCall,
                               .result = qwen::kResult,
                               .end_tokens = qwen::kEndTokens,
                               .forms = kForms,
                               .after_call = kAfterCall,
                               .history = kHistory,
                               .is_spoken_in = is_spoken_in,
                               .add_call_rule = add_call_rule,
                               .triggers = triggers};

}  // namespace shoal
