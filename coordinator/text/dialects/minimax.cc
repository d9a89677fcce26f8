// The dialect of MiniMax-M2. A turn's calls share one pair of tags:
//
//   <minimax:tool_call>
//   <invoke name="NAME">
//   <parameter name="KEY">VALUE</parameter>
//   </invoke>
//   ...
//   </minimax:tool_call>
#include <array>

#include "coordinator/text/calls/element_call_reader.h"
#include "coordinator/text/calls/element_grammar.h"
#include "coordinator/text/dialects/dialect.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

constexpr Tags kCall = {"<minimax:tool_call>", "</minimax:tool_call>"};
constexpr ElementMarkup kMarkup = {.wrapper = kCall,
                                   .function = {R"(<invoke name=")", R"(">)"},
                                   .function_close = "</invoke>",
                                   .key = {R"(<parameter name=")", R"(">)"},
                                   .value = {.close = "</parameter>"},
                                   .functions_adjoin = true};
constexpr auto kEndTokens = std::to_array<std::string_view>({"[e~["});

std::unique_ptr<CallReader> make_reader(const CallContext& context) {
  return make_element_call_reader(kMarkup, context);
}

// The last is for a model that forgets the opening tag.
constexpr std::array kForms = {
    CallForm{kCall.open, CallForm::Trust::kOutsideCode, make_reader},
    CallForm{kMarkup.function.before, CallForm::Trust::kInList, make_reader},
    CallForm{kMarkup.function.before, CallForm::Trust::kAtLineStart, make_reader}};
constexpr std::array kAfterCall = {kCall.close, kMarkup.function_close};

bool is_spoken_in(std::string_view rendered) {
  const size_t key = rendered.find(R"(<parameter name="probe_key">)", rendered.rfind(kCall.open));
  return key != std::string_view::npos;
}

CallGrammar::Rule add_call_rule(CallGrammar& grammar) {
  return add_function_element(kMarkup, grammar);
}

std::vector<std::string> triggers(const std::string& /*tool*/) {
  return {concat(kCall.open, "\n")};
}

}  // namespace

constexpr Dialect kMiniMax = {.thinking = kThinkTags,
                              .call = kCall,
                              .end_tokens = kEndTokens,
                              .forms = kForms,
                              .after_call = kAfterCall,
                              .list = CallList{.open = kCall.open, .close = kCall.close},
                              .is_spoken_in = is_spoken_in,
                              .add_call_rule = add_call_rule,
                              .triggers = triggers};

}  // namespace shoal
