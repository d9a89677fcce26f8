// The dialect of Qwen3.5, Qwen3-Coder and Qwen3-Coder-Next:
//
//   <tool_call>
//   <function=NAME>
//   <parameter=KEY>
//   VALUE
//   </parameter>
//   </function>
//   </tool_call>
#include "coordinator/text/dialects/element_dialect.h"
#include "coordinator/text/dialects/qwen.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

using qwen::kCall;
using qwen::kFunction;

constexpr ElementMarkup kMarkup = {.wrapper = kCall,
                                   .function = {kFunction.open, ">"},
                                   .function_close = kFunction.close,
                                   .key = {"<parameter=", ">"},
                                   .value = {.close = "</parameter>"},
                                   .values_have_own_lines = true};

CallGrammar::Rule add_call_rule(CallGrammar& grammar) {
  return grammar.sequence({grammar.literal(concat(kCall.open, "\n")),
                           add_function_element(kMarkup, grammar),
                           grammar.literal(concat("\n", kCall.close))});
}

bool is_spoken_in(std::string_view rendered) {
  return rendered.find("<function=probe>", rendered.rfind(kCall.open)) != std::string_view::npos;
}

constexpr std::array kForms = {qwen::kXmlForm, qwen::kJsonForm, qwen::kUntaggedXmlForm,
                               qwen::kUntaggedJsonForm};
constexpr std::array kAfterCall = {kCall.close, kFunction.close};

}  // namespace

std::unique_ptr<CallReader> qwen::make_xml_reader(const CallContext& context) {
  return make_element_call_reader(kMarkup, context);
}

constexpr Dialect kQwenXml = {.thinking = kThinkTags,
                              .call = kCall,
                              .result = qwen::kResult,
                              .end_tokens = qwen::kEndTokens,
                              .forms = kForms,
                              .after_call = kAfterCall,
                              .is_spoken_in = is_spoken_in,
                              .add_call_rule = add_call_rule,
                              .triggers = ElementDialect<kMarkup>::triggers};

}  // namespace shoal
