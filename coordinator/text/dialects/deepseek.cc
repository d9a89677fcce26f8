// DSML, the dialect of DeepSeek V4. A turn's calls share one pair of tags, and each value says
// whether it is a bare string or JSON:
//
//   <｜DSML｜tool_calls>
//   <｜DSML｜invoke name="NAME">
//   <｜DSML｜parameter name="KEY" string="true">VALUE</｜DSML｜parameter>
//   </｜DSML｜invoke>
//   ...
//   </｜DSML｜tool_calls>
#include <array>

#include "coordinator/text/dialects/element_dialect.h"

namespace shoal {
namespace {

constexpr Tags kCall = {"<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>"};
constexpr ElementMarkup kMarkup = {.wrapper = kCall,
                                   .function = {R"(<｜DSML｜invoke name=")", R"(">)"},
                                   .function_close = "</｜DSML｜invoke>",
                                   .key = {R"(<｜DSML｜parameter name=")", R"(")"},
                                   .value = {R"(string="true">)", "</｜DSML｜parameter>"},
                                   .json_value_open = R"(string="false">)",
                                   .functions_adjoin = true};
constexpr auto kInnerTags = std::to_array<std::string_view>({"｜DSML｜"});
constexpr auto kEndTokens = std::to_array<std::string_view>({"<｜end▁of▁sentence｜>"});
constexpr auto kTurnOpenings = std::to_array<std::string_view>({"<｜User｜>", "<｜Assistant｜>"});

}  // namespace

constexpr Dialect kDeepSeek =
    ElementDialect<kMarkup>::with_wrapped_calls({.thinking = kThinkTags,
                                                 .continuation = kUnspacedContinuation,
                                                 .inner_tags = kInnerTags,
                                                 .end_tokens = kEndTokens,
                                                 .turn_openings = kTurnOpenings});

}  // namespace shoal
