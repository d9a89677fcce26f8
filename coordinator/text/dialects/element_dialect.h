// What follows from a dialect's markup, where it writes a call as nested elements.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/calls/element_call_reader.h"
#include "coordinator/text/calls/element_grammar.h"
#include "coordinator/text/dialects/dialect.h"
#include "engine/base/error.h"

namespace shoal {

template <const ElementMarkup& kMarkup>
struct ElementDialect {
  static std::unique_ptr<CallReader> make_reader(const CallContext& context) {
    return make_element_call_reader(kMarkup, context);
  }

  static CallGrammar::Rule add_call_rule(CallGrammar& grammar) {
    return add_function_element(kMarkup, grammar);
  }

  // The tag alone may be a mention, and its line break shows otherwise.
  static std::vector<std::string> triggers(const std::string& /*tool*/) {
    return {concat(kMarkup.wrapper.open, "\n")};
  }

  // Adds all that concerns calls, for a dialect whose turn has them in one wrapper.
  static constexpr Dialect with_wrapped_calls(Dialect dialect) {
    dialect.call = kMarkup.wrapper;
    dialect.forms = kForms;
    dialect.after_call = kAfterCall;
    dialect.list = std::optional(CallList{.open = dialect.call.open, .close = dialect.call.close});
    dialect.is_spoken_in = is_spoken_in;
    dialect.add_call_rule = add_call_rule;
    dialect.triggers = triggers;
    return dialect;
  }

 private:
  static bool is_spoken_in(std::string_view rendered) {
    const std::string key = concat(kMarkup.key.before, "probe_key", kMarkup.key.after);
    return rendered.find(key, rendered.rfind(kMarkup.wrapper.open)) != std::string_view::npos;
  }

  // The last is for a model that forgets the opening tag.
  static constexpr std::array kForms = {
      CallForm{kMarkup.wrapper.open, CallForm::Trust::kOutsideCode, make_reader},
      CallForm{kMarkup.function.before, CallForm::Trust::kInList, make_reader},
      CallForm{kMarkup.function.before, CallForm::Trust::kAtLineStart, make_reader}};
  static constexpr std::array kAfterCall = {kMarkup.wrapper.close, kMarkup.function_close};
};

}  // namespace shoal
