#include "coordinator/text/jinja/arguments.h"

#include <algorithm>

namespace shoal::jinja {

std::optional<Value> Arguments::take_if_given(std::string_view name) {
  if (has_positional()) return std::move(positional_[taken_++]);
  const auto entry = std::ranges::find(named_, name, &Named::value_type::first);
  if (entry == named_.end()) return std::nullopt;
  Value value = std::move(entry->second);
  named_.erase(entry);
  return value;
}

Value Arguments::take(std::string_view name) {
  std::optional<Value> value = take_if_given(name);
  if (!value) fail("the argument '", name, "' is missing");
  return std::move(*value);
}

Value Arguments::take_or(std::string_view name, Value fallback) {
  return take_if_given(name).value_or(std::move(fallback));
}

std::vector<Value> Arguments::take_positional() {
  std::vector<Value> rest;
  while (has_positional()) rest.push_back(std::move(positional_[taken_++]));
  return rest;
}

void Arguments::expect_all_taken(std::string_view callee) const {
  if (has_positional()) fail("too many arguments for '", callee, "'");
  if (!named_.empty()) fail("'", callee, "' takes no argument '", named_.front().first, "'");
}

}  // namespace shoal::jinja
