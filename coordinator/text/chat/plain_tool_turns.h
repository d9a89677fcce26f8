#pragma once

#include <vector>

#include "coordinator/text/jinja/value.h"

namespace shoal {

// For a template that leaves out tools, calls or results. Describes `tools`, a list or none, in the
// system message; writes calls into the assistant's text, in Qwen's JSON form; and makes a user's
// turn of each run of results. `messages` are normalised.
std::vector<jinja::Value> with_plain_tool_turns(const std::vector<jinja::Value>& messages,
                                                const jinja::Value& tools);

}  // namespace shoal
