#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/lexer.h"
#include "coordinator/text/jinja/syntax.h"

namespace shoal::jinja {

// Recursive descent with Jinja's precedence. The cursor must outlive it.
class ExpressionParser {
 public:
  // Of expressions and of blocks, so that whatever walks the syntax may recurse.
  static constexpr uint32_t kMaxNesting = 100;

  explicit ExpressionParser(Cursor& cursor) : cursor_(cursor) {}

  Expression expression();
  // An expression, or several with commas, which make a tuple.
  Expression expressions() { return tuple_of(&ExpressionParser::expression); }
  // The same without a trailing `if`, which in a loop's header filters the items.
  Expression loop_sequence() { return tuple_of(&ExpressionParser::disjunction); }
  Expression target() { return tuple_of(&ExpressionParser::single_target); }
  // Filters for a block's text. `has_first` says that one comes before any bar.
  Expression block_filters(bool has_first);

 private:
  using Kind = Expression::Kind;
  using Rule = Expression (ExpressionParser::*)();
  using Operators = std::initializer_list<std::pair<std::string_view, Operator>>;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression unary();
  Expression postfix();
  Expression primary();
  Expression literal();
  Expression bracketed();
  Expression single_target();

  Expression subscript(Expression container);
  Expression filter(Expression subject);
  Expression test(Expression subject);
  void add_arguments(Expression& call);

  Expression tuple_of(Rule rule);
  Expression logical(Kind kind, std::string_view word, Rule rule);
  Expression chain(Kind kind, Operators operators, Rule rule);
  Expression nested(Rule rule);
  bool list_continues(std::string_view close, bool is_first);

  Expression make(Kind kind, Value value = {}) const;
  Expression wrap(Kind kind, Expression operand, Value value = {}) const;
  void add(Expression& parent, Expression operand) const;

  Cursor& cursor_;
  uint32_t depth_ = 0;
};

}  // namespace shoal::jinja
