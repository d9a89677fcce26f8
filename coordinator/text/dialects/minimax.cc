// The dialect of MiniMax-M2. A turn's calls share one pair of tags:
//
//   <minimax:tool_call>
//   <invoke name="NAME">
//   <parameter name="KEY">VALUE</parameter>
//   </invoke>
//   ...
//   </minimax:tool_call>
#include <array>

#include "coordinator/text/dialects/element_dialect.h"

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

using Elements = ElementDialect<kMarkup>;

}  // namespace

constexpr Dialect kMiniMax = {.thinking = kThinkTags,
                              .call = kCall,
                              .end_tokens = kEndTokens,
                              .forms = Elements::kForms,
                              .after_call = Elements::kAfterCall,
                              .list = Elements::kList,
                              .is_spoken_in = Elements::is_spoken_in,
                              .add_call_rule = Elements::add_call_rule,
                              .triggers = Elements::triggers};

}  // namespace shoal
