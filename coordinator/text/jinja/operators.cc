#include "coordinator/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"

namespace shoal::jinja {
namespace {

bool is_sequence(const Value& value) { return value.is_string() || value.is_list(); }

bool both_lists_or_both_tuples(const Value& left, const Value& right) {
  return left.is_list() && right.is_list() && left.list().is_tuple() == right.list().is_tuple();
}

int64_t multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) fail("an integer overflows");
  return product;
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent == 0) return 1;
  const int64_t root = power(base, exponent / 2);
  return multiply(multiply(root, root), exponent % 2 == 1 ? base : 1);
}

// Division rounds down, so a remainder has the divisor's sign.
int64_t integer_arithmetic(Operator op, int64_t left, int64_t right) {
  if (op == Operator::kMultiply) return multiply(left, right);
  if (op == Operator::kPower) return power(left, right);
  if (op == Operator::kAdd || op == Operator::kSubtract) {
    int64_t result = 0;
    const bool overflows = op == Operator::kAdd ? __builtin_add_overflow(left, right, &result)
                                                : __builtin_sub_overflow(left, right, &result);
    if (overflows) fail("an integer overflows");
    return result;
  }
  if (right == -1) return op == Operator::kModulo ? 0 : multiply(left, -1);
  const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
  if (op == Operator::kModulo) return left % right + (rounded_up ? right : 0);
  return left / right - (rounded_up ? 1 : 0);
}

double float_arithmetic(Operator op, double left, double right) {
  if (op == Operator::kAdd) return left + right;
  if (op == Operator::kSubtract) return left - right;
  if (op == Operator::kMultiply) return left * right;
  if (op == Operator::kDivide) return left / right;
  if (op == Operator::kPower) return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return op == Operator::kModulo ? remainder : std::round((left - remainder) / right);
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    fail("cannot combine ", left.describe(), " with ", right.describe());
  }
  const bool divides =
      op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  if (divides && right.number() == 0) fail("division by zero");
  const bool fractional = op == Operator::kDivide || (op == Operator::kPower && right.number() < 0);
  if (left.is_integral() && right.is_integral() && !fractional) {
    return integer_arithmetic(op, left.integer(), right.integer());
  }
  return float_arithmetic(op, left.number(), right.number());
}

Value concatenate(Value left, const Value& right, Budget& budget) {
  if (MarkedText* text = left.unshared_text()) {
    print(right, *text, budget);
    return left;
  }
  MarkedText text;
  print(left, text, budget);
  print(right, text, budget);
  return text;
}

Value join_lists(Value left, const List& right, Budget& budget) {
  if (left.unshared_list() == nullptr) {
    budget.spend(left.list().size());
    left = List(left.list());
  }
  budget.spend(right.size());
  for (const Value& item : right) left.unshared_list()->push_back(item);
  return left;
}

Value repeat(const Value& sequence, int64_t times, Budget& budget) {
  const size_t count = times > 0 && sequence.truthy() ? times : 0;
  if (sequence.is_string()) {
    budget.spend_bytes(sequence.text().size(), count);
    MarkedText text;
    for (size_t i = 0; i < count; ++i) text.append(sequence.text());
    return text;
  }
  Value list = List({}, sequence.list().is_tuple());
  for (size_t i = 0; i < count; ++i) list = join_lists(std::move(list), sequence.list(), budget);
  return list;
}

bool contains(const Value& container, const Value& wanted, Budget& budget) {
  if (container.is_string()) {
    budget.spend_bytes(container.text().size());
    return find(container.str(), wanted.str()) != std::string_view::npos;
  }
  if (container.is_dict()) return container.dict().find(wanted) != nullptr;
  const Value items = elements(container, budget);
  return std::ranges::any_of(items.list(),
                             [&](const Value& item) { return equal(item, wanted, budget); });
}

// The positions that a slice visits.
struct Stride {
  int64_t first;
  int64_t step;
  size_t count;

  size_t operator[](size_t index) const { return first + static_cast<int64_t>(index) * step; }
};

Stride stride(size_t length, const Value& start, const Value& stop, const Value& step_value) {
  const auto size = static_cast<int64_t>(length);
  const int64_t step =
      step_value.is_none() ? 1 : std::clamp(step_value.integer(), -size - 1, size + 1);
  if (step == 0) fail("a slice's step cannot be zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is_none()) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = bound(start, step > 0 ? lowest : highest);
  const int64_t last = bound(stop, step > 0 ? highest : lowest);
  const int64_t count = (last - first + step - (step > 0 ? 1 : -1)) / step;
  return {first, step, static_cast<size_t>(std::max<int64_t>(count, 0))};
}

}  // namespace

Value apply(Operator op, Value left, const Value& right, Budget& budget) {
  switch (op) {
    case Operator::kEqual:
      return equal(left, right, budget);
    case Operator::kNotEqual:
      return !equal(left, right, budget);
    case Operator::kLess:
      return std::is_lt(compare(left, right, budget));
    case Operator::kLessOrEqual:
      return std::is_lteq(compare(left, right, budget));
    case Operator::kGreater:
      return std::is_gt(compare(left, right, budget));
    case Operator::kGreaterOrEqual:
      return std::is_gteq(compare(left, right, budget));
    case Operator::kIn:
      return contains(right, left, budget);
    case Operator::kNotIn:
      return !contains(right, left, budget);
    case Operator::kConcatenate:
      return concatenate(std::move(left), right, budget);
    case Operator::kAdd:
      if (left.is_string() && right.is_string()) return concatenate(std::move(left), right, budget);
      if (!both_lists_or_both_tuples(left, right)) break;
      return join_lists(std::move(left), right.list(), budget);
    case Operator::kMultiply:
      if (is_sequence(left)) return repeat(left, right.integer(), budget);
      if (is_sequence(right)) return repeat(right, left.integer(), budget);
      break;
    case Operator::kModulo:
      if (!left.is_string()) break;
      if (right.is_list() && right.list().is_tuple()) {
        return percent_format(left.text(), right.list(), budget);
      }
      return percent_format(left.text(), List({right}, true), budget);
    default:
      break;
  }
  return arithmetic(op, left, right);
}

bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend(1);
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right, budget));
  if (left.type() != right.type()) return false;
  if (left.is_string()) {
    return left.text().size() == right.text().size() && std::is_eq(compare(left, right, budget));
  }
  if (left.is_list()) {
    return both_lists_or_both_tuples(left, right) &&
           std::ranges::equal(left.list(), right.list(),
                              [&](const Value& a, const Value& b) { return equal(a, b, budget); });
  }
  if (left.is_dict()) {
    return left.dict().size() == right.dict().size() &&
           std::ranges::all_of(left.dict(), [&](const auto& entry) {
             const Value* other = right.dict().find(entry.first);
             return other != nullptr && equal(entry.second, *other, budget);
           });
  }
  return !left.is_object() || &left.object() == &right.object();
}

std::partial_ordering compare(const Value& left, const Value& right, Budget& budget) {
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_string() && right.is_string()) {
    budget.spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.str() <=> right.str();
  }
  if (!both_lists_or_both_tuples(left, right)) {
    fail("cannot compare ", left.describe(), " with ", right.describe());
  }
  const List& a = left.list();
  const List& b = right.list();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!equal(a[i], b[i], budget)) return compare(a[i], b[i], budget);
  }
  return a.size() <=> b.size();
}

size_t length(const Value& value) {
  if (value.is_string()) return count_characters(value.str());
  if (value.is_dict()) return value.dict().size();
  return value.is_undefined() ? 0 : value.list().size();
}

Value elements(const Value& value, Budget& budget) {
  if (value.is_list()) return value;
  List list;
  if (value.is_dict()) {
    budget.spend(value.dict().size());
    for (const auto& entry : value.dict()) list.push_back(entry.first);
  } else if (value.is_string()) {
    budget.spend_bytes(sizeof(Value) + sizeof(MarkedText), value.text().size());
    const std::vector<size_t> offsets = character_offsets(value.str());
    for (size_t i = 1; i < offsets.size(); ++i) {
      list.push_back(value.text().slice(offsets[i - 1], offsets[i]));
    }
  } else if (!value.is_undefined()) {
    value.fail_expecting("something to loop over");
  }
  return list;
}

Value pairs(const Dict& dict, Budget& budget) {
  budget.spend_bytes(3 * sizeof(Value) + sizeof(List), dict.size());
  List list;
  for (const auto& [key, value] : dict) list.push_back(List({key, value}, true));
  return list;
}

Value item(const Value& container, const Value& key, Budget& budget) {
  if (container.is_undefined()) container.fail_expecting("something to look into");
  if (container.is_dict()) {
    if (const Value* found = container.dict().find(key)) return *found;
  } else if (is_sequence(container) && key.is_integral()) {
    if (container.is_string()) budget.spend_bytes(container.text().size());
    const auto size = static_cast<int64_t>(length(container));
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index < 0 || index >= size) return {};
    if (container.is_list()) return container.list()[index];
    return slice(container, index, index + 1, nullptr, budget);
  }
  return Value::undefined(key);
}

Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step,
            Budget& budget) {
  if (sequence.is_string()) {
    budget.spend_bytes(sequence.text().size(), 4);
    const std::vector<size_t> offsets = character_offsets(sequence.str());
    const Stride visited = stride(offsets.size() - 1, start, stop, step);
    if (visited.step == 1) {
      return sequence.text().slice(offsets[visited[0]], offsets[visited[visited.count]]);
    }
    MarkedText text;
    for (size_t i = 0; i < visited.count; ++i) {
      text.append(sequence.text(), offsets[visited[i]], offsets[visited[i] + 1]);
    }
    return text;
  }
  const Stride visited = stride(sequence.list().size(), start, stop, step);
  budget.spend(visited.count);
  List list({}, sequence.list().is_tuple());
  for (size_t i = 0; i < visited.count; ++i) list.push_back(sequence.list()[visited[i]]);
  return list;
}

}  // namespace shoal::jinja
