// Jinja's tests: what may follow `is`.
#include <unordered_map>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"

namespace shoal::jinja {
namespace {

using Test = bool (*)(const Value& subject, Arguments& arguments);

template <Value::Type kType>
bool has_type(const Value& subject, Arguments& /*arguments*/) {
  return subject.type() == kType;
}

bool is_defined(const Value& subject, Arguments& /*arguments*/) { return !subject.is_undefined(); }
bool is_number(const Value& subject, Arguments& /*arguments*/) { return subject.is_number(); }

// To Python, an undefined value is an empty sequence.
bool is_iterable(const Value& subject, Arguments& /*arguments*/) {
  return subject.is_undefined() || subject.is_string() || subject.is_list() || subject.is_dict();
}

template <bool kTruth>
bool is_exactly(const Value& subject, Arguments& /*arguments*/) {
  return subject.is_bool() && subject.truthy() == kTruth;
}

template <Operator kOperator>
bool holds(const Value& subject, Arguments& arguments) {
  return apply(kOperator, subject, arguments.take("other"), arguments.budget()).truthy();
}

bool is_divisible(const Value& subject, Arguments& arguments) {
  return !holds<Operator::kModulo>(subject, arguments);
}

template <int kRemainder>
bool has_parity(const Value& subject, Arguments& arguments) {
  return apply(Operator::kModulo, subject, int64_t{2}, arguments.budget()).number() == kRemainder;
}

bool is_same(const Value& subject, Arguments& arguments) {
  const Value other = arguments.take("other");
  return subject.type() == other.type() && equal(subject, other, arguments.budget());
}

}  // namespace

bool apply_test(std::string_view name, const Value& subject, Arguments& arguments) {
  static const std::unordered_map<std::string_view, Test> tests = {
      {"defined", is_defined},
      {"undefined", has_type<Value::Type::kUndefined>},
      {"none", has_type<Value::Type::kNone>},
      {"boolean", has_type<Value::Type::kBool>},
      {"integer", has_type<Value::Type::kInteger>},
      {"float", has_type<Value::Type::kFloat>},
      {"string", has_type<Value::Type::kString>},
      {"mapping", has_type<Value::Type::kDict>},
      {"callable", has_type<Value::Type::kObject>},
      {"number", is_number},
      {"iterable", is_iterable},
      {"sequence", is_iterable},
      {"true", is_exactly<true>},
      {"false", is_exactly<false>},
      {"even", has_parity<0>},
      {"odd", has_parity<1>},
      {"divisibleby", is_divisible},
      {"sameas", is_same},
      {"in", holds<Operator::kIn>},
      {"==", holds<Operator::kEqual>},
      {"eq", holds<Operator::kEqual>},
      {"equalto", holds<Operator::kEqual>},
      {"!=", holds<Operator::kNotEqual>},
      {"ne", holds<Operator::kNotEqual>},
      {"<", holds<Operator::kLess>},
      {"lt", holds<Operator::kLess>},
      {"lessthan", holds<Operator::kLess>},
      {"<=", holds<Operator::kLessOrEqual>},
      {"le", holds<Operator::kLessOrEqual>},
      {">", holds<Operator::kGreater>},
      {"gt", holds<Operator::kGreater>},
      {"greaterthan", holds<Operator::kGreater>},
      {">=", holds<Operator::kGreaterOrEqual>},
      {"ge", holds<Operator::kGreaterOrEqual>},
  };
  const auto test = tests.find(name);
  if (test == tests.end()) fail("the test '", name, "' is not supported");
  const bool passes = test->second(subject, arguments);
  arguments.expect_all_taken(name);
  return passes;
}

}  // namespace shoal::jinja
