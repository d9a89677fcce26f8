#include "coordinator/text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

namespace shoal::jinja {
namespace {

template <typename Number>
Value number_literal(Cursor& cursor) {
  const std::string_view digits = cursor.peek().text;
  Number number = 0;
  if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) {
    cursor.fail_here("a number is out of range");
  }
  cursor.next();
  return number;
}

}  // namespace

Expression ExpressionParser::expression() {
  Expression result = nested(&ExpressionParser::disjunction);
  while (cursor_.accept("if")) {
    Expression choice = wrap(Kind::kConditional, nested(&ExpressionParser::disjunction));
    add(choice, std::move(result));
    add(choice,
        cursor_.accept("else") ? nested(&ExpressionParser::expression) : make(Kind::kLiteral));
    result = std::move(choice);
  }
  return result;
}

Expression ExpressionParser::block_filters(bool has_first) {
  Expression result = make(Kind::kBlockText);
  if (has_first) result = filter(std::move(result));
  while (cursor_.accept("|")) result = filter(std::move(result));
  return result;
}

Expression ExpressionParser::disjunction() {
  return logical(Kind::kOr, "or", &ExpressionParser::conjunction);
}

Expression ExpressionParser::conjunction() {
  return logical(Kind::kAnd, "and", &ExpressionParser::negation);
}

Expression ExpressionParser::negation() {
  if (!cursor_.accept("not")) return comparison();
  return wrap(Kind::kNot, nested(&ExpressionParser::negation));
}

Expression ExpressionParser::comparison() {
  return chain(Kind::kComparison,
               {{"==", Operator::kEqual},
                {"!=", Operator::kNotEqual},
                {"<", Operator::kLess},
                {"<=", Operator::kLessOrEqual},
                {">", Operator::kGreater},
                {">=", Operator::kGreaterOrEqual},
                {"in", Operator::kIn},
                {"not", Operator::kNotIn}},
               &ExpressionParser::sum);
}

Expression ExpressionParser::sum() {
  return chain(Kind::kArithmetic, {{"+", Operator::kAdd}, {"-", Operator::kSubtract}},
               &ExpressionParser::concatenation);
}

Expression ExpressionParser::concatenation() {
  return chain(Kind::kArithmetic, {{"~", Operator::kConcatenate}}, &ExpressionParser::product);
}

Expression ExpressionParser::product() {
  return chain(Kind::kArithmetic,
               {{"*", Operator::kMultiply},
                {"/", Operator::kDivide},
                {"//", Operator::kFloorDivide},
                {"%", Operator::kModulo}},
               &ExpressionParser::power);
}

Expression ExpressionParser::power() {
  return chain(Kind::kArithmetic, {{"**", Operator::kPower}}, &ExpressionParser::filtered);
}

Expression ExpressionParser::filtered() {
  Expression result = unary();
  while (cursor_.at("|") || cursor_.at("is")) {
    result = cursor_.next().text == "|" ? filter(std::move(result)) : test(std::move(result));
  }
  return result;
}

// A sign is a subtraction from zero, or an addition to it.
Expression ExpressionParser::unary() {
  if (!cursor_.at("-") && !cursor_.at("+")) return postfix();
  Expression result = wrap(Kind::kArithmetic, make(Kind::kLiteral, int64_t{0}));
  result.operators.push_back(cursor_.next().text == "-" ? Operator::kSubtract : Operator::kAdd);
  add(result, nested(&ExpressionParser::unary));
  return result;
}

Expression ExpressionParser::postfix() {
  Expression result = primary();
  while (true) {
    if (cursor_.accept("[")) {
      result = subscript(std::move(result));
    } else if (cursor_.at("(")) {
      result = wrap(Kind::kCall, std::move(result));
      add_arguments(result);
    } else if (!cursor_.accept(".")) {
      return result;
    } else if (cursor_.peek().kind == Lexeme::Kind::kNumber) {
      result = wrap(Kind::kItem, std::move(result));
      add(result, literal());
    } else {
      result = wrap(Kind::kAttribute, std::move(result), Value::of_text(cursor_.expect_name()));
    }
  }
}

Expression ExpressionParser::primary() {
  if (cursor_.peek().kind == Lexeme::Kind::kSymbol) return bracketed();
  if (cursor_.peek().kind != Lexeme::Kind::kName) return literal();
  if (cursor_.accept("true") || cursor_.accept("True")) return make(Kind::kLiteral, true);
  if (cursor_.accept("false") || cursor_.accept("False")) return make(Kind::kLiteral, false);
  if (cursor_.accept("none") || cursor_.accept("None")) return make(Kind::kLiteral, nullptr);
  return make(Kind::kVariable, Value::of_text(cursor_.next().text));
}

Expression ExpressionParser::literal() {
  if (cursor_.peek().kind == Lexeme::Kind::kNumber) {
    const bool is_float = cursor_.peek().text.find_first_of(".eE") != std::string::npos;
    return make(Kind::kLiteral,
                is_float ? number_literal<double>(cursor_) : number_literal<int64_t>(cursor_));
  }
  if (cursor_.peek().kind != Lexeme::Kind::kString) cursor_.fail_expecting("an expression");
  std::string text;
  while (cursor_.peek().kind == Lexeme::Kind::kString) text += cursor_.next().text;
  return make(Kind::kLiteral, Value::of_text(text));
}

Expression ExpressionParser::bracketed() {
  if (cursor_.accept("(")) {
    Expression inner = cursor_.at(")") ? make(Kind::kTuple) : expressions();
    cursor_.expect(")");
    return inner;
  }
  if (cursor_.accept("[")) {
    Expression list = make(Kind::kList);
    while (list_continues("]", list.operands.empty())) add(list, expression());
    return list;
  }
  if (!cursor_.accept("{")) cursor_.fail_expecting("an expression");
  Expression dict = make(Kind::kDict);
  while (list_continues("}", dict.operands.empty())) {
    add(dict, expression());
    cursor_.expect(":");
    add(dict, expression());
  }
  return dict;
}

Expression ExpressionParser::single_target() {
  if (cursor_.accept("(")) {
    Expression inner = nested(&ExpressionParser::target);
    cursor_.expect(")");
    return inner;
  }
  Expression variable = make(Kind::kVariable, Value::of_text(cursor_.expect_name()));
  if (!cursor_.accept(".")) return variable;
  return wrap(Kind::kAttribute, std::move(variable), Value::of_text(cursor_.expect_name()));
}

Expression ExpressionParser::subscript(Expression container) {
  const auto bound = [&] {
    return cursor_.at(":") || cursor_.at("]") ? make(Kind::kLiteral, nullptr) : expression();
  };
  Expression result = wrap(Kind::kItem, std::move(container));
  add(result, cursor_.at(":") ? bound() : expression());
  if (cursor_.accept(":")) {
    result.kind = Kind::kSlice;
    add(result, bound());
    add(result, cursor_.accept(":") ? bound() : make(Kind::kLiteral, nullptr));
  }
  cursor_.expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result =
      wrap(Kind::kFilter, std::move(subject), Value::of_text(cursor_.expect_name()));
  if (cursor_.at("(")) add_arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = cursor_.accept("not");
  Expression result = wrap(Kind::kTest, std::move(subject), Value::of_text(cursor_.expect_name()));
  // One argument needs no brackets: `n is divisibleby 3`.
  const bool has_bare_argument =
      cursor_.peek().kind == Lexeme::Kind::kSymbol
          ? cursor_.at("[") || cursor_.at("{")
          : !cursor_.at("and") && !cursor_.at("or") && !cursor_.at("else") && !cursor_.at("if");
  if (cursor_.at("(")) {
    add_arguments(result);
  } else if (has_bare_argument) {
    add(result, postfix());
  }
  if (negated) return wrap(Kind::kNot, std::move(result));
  return result;
}

void ExpressionParser::add_arguments(Expression& call) {
  cursor_.expect("(");
  while (list_continues(")", call.operands.size() == 1)) {
    if (cursor_.at("=", 1)) {
      call.keywords.push_back(cursor_.expect_name());
      cursor_.next();
    } else if (!call.keywords.empty()) {
      cursor_.fail_expecting("a named argument");
    }
    add(call, expression());
  }
}

Expression ExpressionParser::tuple_of(Rule rule) {
  Expression first = (this->*rule)();
  if (!cursor_.at(",")) return first;
  Expression tuple = wrap(Kind::kTuple, std::move(first));
  while (cursor_.accept(",") && !cursor_.at(")") && !cursor_.at("}}") && !cursor_.at("%}")) {
    add(tuple, (this->*rule)());
  }
  return tuple;
}

Expression ExpressionParser::logical(Kind kind, std::string_view word, Rule rule) {
  Expression first = (this->*rule)();
  if (!cursor_.at(word)) return first;
  Expression result = wrap(kind, std::move(first));
  while (cursor_.accept(word)) add(result, (this->*rule)());
  return result;
}

Expression ExpressionParser::chain(Kind kind, Operators operators, Rule rule) {
  const auto next_operator = [&] {
    return std::ranges::find_if(operators, [&](const auto& op) { return cursor_.at(op.first); });
  };
  Expression first = (this->*rule)();
  if (next_operator() == operators.end()) return first;
  Expression result = wrap(kind, std::move(first));
  for (const auto* op = next_operator(); op != operators.end(); op = next_operator()) {
    cursor_.next();
    if (op->second == Operator::kNotIn) cursor_.expect("in");
    result.operators.push_back(op->second);
    add(result, (this->*rule)());
  }
  return result;
}

// Every cycle in the grammar passes through here.
Expression ExpressionParser::nested(Rule rule) {
  if (++depth_ > kMaxNesting) cursor_.fail_here("an expression is nested too deep");
  Expression result = (this->*rule)();
  --depth_;
  return result;
}

// Takes the comma before an item, or the closing bracket, which may follow a comma.
bool ExpressionParser::list_continues(std::string_view close, bool is_first) {
  if (!is_first && !cursor_.accept(",")) {
    cursor_.expect(close);
    return false;
  }
  return !cursor_.accept(close);
}

Expression ExpressionParser::make(Kind kind, Value value) const {
  return {.kind = kind, .line = cursor_.peek().line, .value = std::move(value)};
}

Expression ExpressionParser::wrap(Kind kind, Expression operand, Value value) const {
  Expression parent = make(kind, std::move(value));
  add(parent, std::move(operand));
  return parent;
}

void ExpressionParser::add(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting) cursor_.fail_here("an expression is nested too deep");
  parent.operands.push_back(std::move(operand));
}

}  // namespace shoal::jinja
