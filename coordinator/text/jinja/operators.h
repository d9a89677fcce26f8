// Python's operators on values. Each throws where Python would raise.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "coordinator/text/jinja/budget.h"
#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

// A string or list on the left grows in place if nothing shares it.
Value apply(Operator op, Value left, const Value& right, Budget& budget);

bool equal(const Value& left, const Value& right, Budget& budget);
std::partial_ordering compare(const Value& left, const Value& right, Budget& budget);

size_t length(const Value& value);
// What a loop over the value visits, as a list.
Value elements(const Value& value, Budget& budget);
// A mapping's (key, value) tuples.
Value pairs(const Dict& dict, Budget& budget);

// `container[key]`, or undefined if it has no such item.
Value item(const Value& container, const Value& key, Budget& budget);
// `sequence[start:stop:step]`, where none stands for a bound left out.
Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step,
            Budget& budget);

}  // namespace shoal::jinja
