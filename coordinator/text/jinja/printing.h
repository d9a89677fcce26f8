// Values as text. The strings inside them keep their origin; punctuation is the template's.
#pragma once

#include <optional>
#include <string>

#include "coordinator/text/jinja/budget.h"
#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

// Python's str(), with an undefined value as nothing.
void print(const Value& value, MarkedText& out, Budget& budget);
Value to_string(const Value& value, Budget& budget);

// The options of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<MarkedText> indent;
  MarkedText item_separator;
  MarkedText key_separator;
};

MarkedText to_json(const Value& value, const JsonStyle& style, Budget& budget);

// Python's `format % values` and `format.format(*values)`, for plain fields only.
MarkedText percent_format(const MarkedText& format, const List& values, Budget& budget);
MarkedText brace_format(const MarkedText& format, const List& values, const Dict& named,
                        Budget& budget);

}  // namespace shoal::jinja
