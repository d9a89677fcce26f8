// JSON as values. Every string, keys included, is the client's text.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

// Throws if it is nested too deep.
Value from_json(const nlohmann::ordered_json& json);

// Undefined if `text` is not JSON, or is nested too deep to become part of another value.
Value parse_json(std::string_view text);

}  // namespace shoal::jinja
