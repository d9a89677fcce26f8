#pragma once

#include <memory>

#include "coordinator/text/calls/call_reader.h"
#include "coordinator/text/calls/element_markup.h"

namespace shoal {

// Reads one function's element, and the wrapper's opening tag if that comes first. The markup must
// outlive the reader.
std::unique_ptr<CallReader> make_element_call_reader(const ElementMarkup& markup,
                                                     const CallContext& context);

}  // namespace shoal
