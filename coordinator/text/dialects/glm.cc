// The dialect of GLM-4.5 to 5.3. From 4.7 on, it has none of the line breaks:
//
//   <tool_call>NAME
//   <arg_key>KEY</arg_key>
//   <arg_value>VALUE</arg_value>
//   </tool_call>
#include <array>

#include "coordinator/text/dialects/element_dialect.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

constexpr Tags kCall = {"<tool_call>", "</tool_call>"};
constexpr ElementMarkup kMarkup = {.function = {.before = kCall.open},
                                   .function_close = kCall.close,
                                   .key = {"<arg_key>", "</arg_key>"},
                                   .value = {"<arg_value>", "</arg_value>"},
                                   .functions_adjoin = true};
constexpr std::array kInnerTags = {kMarkup.key.before, kMarkup.key.after, kMarkup.value.open,
                                   kMarkup.value.close};

// A call begins with a name, and then its closing tag or a key between tags. So it is prose that
// goes on with a second word, a very long one, another tag, or a key that is not soon closed.
constexpr std::string_view kFalseStart = R"(^[^\s<]*\s+[^\s<]|^[^<]{130}|^[^<]*<[^a/])"
                                         R"(|^[^<]*<arg_key>([^<]{130}|[^<]*<[^/]))";

// A turn has no end of its own, so the model stops by opening the next one.
constexpr auto kEndTokens =
    std::to_array<std::string_view>({"<|user|>", "<|observation|>", "<|endoftext|>"});
constexpr auto kTurnOpenings =
    std::to_array<std::string_view>({"<|user|>", "<|assistant|>", "<|observation|>"});

using Elements = ElementDialect<kMarkup>;

constexpr std::array kForms = {
    CallForm{.opening = kCall.open, .make_reader = Elements::make_reader, .touches_text = true}};
constexpr std::array kAfterCall = {kCall.close};

bool is_spoken_in(std::string_view rendered) {
  return rendered.find("<arg_key>probe_key</arg_key>") != std::string_view::npos;
}

// The tag alone may be a mention, and no line break follows it to show otherwise.
std::vector<std::string> triggers(const std::string& tool) { return {concat(kCall.open, tool)}; }

}  // namespace

constexpr Dialect kGlm = {.thinking = kThinkTags,
                          .continuation = kUnspacedContinuation,
                          .call = kCall,
                          .false_start = kFalseStart,
                          .result = {"<tool_response>", "</tool_response>"},
                          .inner_tags = kInnerTags,
                          .end_tokens = kEndTokens,
                          .turn_openings = kTurnOpenings,
                          .forms = kForms,
                          .after_call = kAfterCall,
                          .is_spoken_in = is_spoken_in,
                          .add_call_rule = Elements::add_call_rule,
                          .triggers = triggers};

}  // namespace shoal
