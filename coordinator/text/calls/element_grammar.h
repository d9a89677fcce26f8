#pragma once

#include "coordinator/text/calls/call_grammar.h"
#include "coordinator/text/calls/element_markup.h"

namespace shoal {

// The rule for one function's element, without its wrapper. The reader of the same markup reads
// back whatever it allows.
CallGrammar::Rule add_function_element(const ElementMarkup& markup, CallGrammar& grammar);

}  // namespace shoal
