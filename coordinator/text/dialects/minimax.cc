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

}  // namespace

constexpr Dialect kMiniMax =
    ElementDialect<kMarkup>::with_wrapped_calls({.thinking = kThinkTags, .end_tokens = kEndTokens});

}  // namespace shoal
