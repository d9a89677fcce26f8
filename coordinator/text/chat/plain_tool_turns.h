// Makes up for a template that leaves out tools, calls or results. `messages` are normalised.
#pragma once

#include <vector>

#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/jinja/value.h"

namespace shoal {

// Describes a list of tools in the system message, and teaches Qwen's JSON form.
std::vector<jinja::Value> with_tools_described(std::vector<jinja::Value> messages,
                                               const jinja::Value& tools);

// Moves each turn's calls into its text, as JSON objects.
std::vector<jinja::Value> with_calls_written(std::vector<jinja::Value> messages,
                                             const CallList& spelling);

// Makes a user's turn of each run of results.
std::vector<jinja::Value> with_results_as_user_turns(const std::vector<jinja::Value>& messages);

// Makes a user's turn of each result that follows no turn of the assistant's, or one without calls.
std::vector<jinja::Value> with_stray_results_as_user_turns(std::vector<jinja::Value> messages);

}  // namespace shoal
