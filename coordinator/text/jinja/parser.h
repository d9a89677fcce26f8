#pragma once

#include <string_view>

#include "coordinator/text/jinja/syntax.h"

namespace shoal::jinja {

// Throws an Error that names the line.
Block parse(std::string_view source);

}  // namespace shoal::jinja
