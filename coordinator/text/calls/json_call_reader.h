#pragma once

#include <memory>
#include <string_view>

#include "coordinator/text/calls/call_reader.h"

namespace shoal {

// Reads {"name": NAME, "arguments": {...}}, with its keys in any order, and "parameters" as another
// word for the arguments.
//
// With no opening tag it might be any JSON, so it must have arguments, no other key before them but
// "type", and the closing tag if there is one. The tags must outlive the reader.
std::unique_ptr<CallReader> make_json_call_reader(std::string_view opening_tag,
                                                  std::string_view closing_tag);

// The same for the first call of a JSON list, whose bracket follows the opening tag.
std::unique_ptr<CallReader> make_json_list_reader(std::string_view opening_tag);

}  // namespace shoal
