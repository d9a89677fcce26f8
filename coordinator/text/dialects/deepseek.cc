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

using Elements = ElementDialect<kMarkup>;

}  // namespace

constexpr Dialect kDeepSeek = {.thinking = kThinkTags,
                               .continuation = kUnspacedContinuation,
                               .call = kCall,
                               .inner_tags = kInnerTags,
                               .end_tokens = kEndTokens,
                               .turn_openings = kTurnOpenings,
                               .forms = Elements::kForms,
                               .after_call = Elements::kAfterCall,
                               .list = Elements::kList,
                               .is_spoken_in = Elements::is_spoken_in,
                               .add_call_rule = Elements::add_call_rule,
                               .triggers = Elements::triggers};

}  // namespace shoal
