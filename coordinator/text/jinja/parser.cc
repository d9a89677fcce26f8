#include "coordinator/text/jinja/parser.h"

#include <algorithm>

#include "coordinator/text/jinja/expression_parser.h"
#include "coordinator/text/jinja/lexer.h"

namespace shoal::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source) : cursor_(lex(source)), expressions_(cursor_) {}

  Block whole_template() {
    Block block;
    while (cursor_.peek().kind != Lexeme::Kind::kEnd) block.push_back(statement());
    return block;
  }

 private:
  // Runs from the end of one tag to the name of the next that is among `ends`.
  Block block_until(std::initializer_list<std::string_view> ends) {
    if (++depth_ > ExpressionParser::kMaxNesting) cursor_.fail_here("blocks are nested too deep");
    cursor_.accept(":");
    cursor_.expect("%}");
    const auto is_next = [&](std::string_view name) { return cursor_.at(name, 1); };
    Block block;
    while (!cursor_.at("{%") || std::ranges::none_of(ends, is_next)) {
      if (cursor_.peek().kind == Lexeme::Kind::kEnd) {
        cursor_.fail_expecting(concat("'", *std::rbegin(ends), "'"));
      }
      block.push_back(statement());
    }
    cursor_.next();
    --depth_;
    return block;
  }

  // A block that is rendered on its own, so that no jump may leave it.
  Block separate_block(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block block = block_until({end});
    cursor_.next();
    in_loop_ = was_in_loop;
    return block;
  }

  Statement statement() {
    if (cursor_.peek().kind == Lexeme::Kind::kText) {
      const Lexeme& text = cursor_.next();
      return {Print{{.line = text.line, .value = Value::of_text(text.text)}}};
    }
    const bool prints = cursor_.next().text == "{{";
    Statement result = prints ? Statement{Print{expressions_.expressions()}} : tag();
    cursor_.expect(prints ? "}}" : "%}");
    return result;
  }

  Statement tag() {
    if (cursor_.accept("if")) return {conditional()};
    if (cursor_.accept("for")) return {loop()};
    if (cursor_.accept("set")) return assignment();
    if (cursor_.accept("macro")) return {macro()};
    if (cursor_.accept("call")) return {call_block()};
    if (cursor_.accept("filter")) return {capture(std::nullopt, true, "endfilter")};
    // It marks the assistant's text for training, and prints its body.
    if (cursor_.accept("generation")) return {capture(std::nullopt, false, "endgeneration")};
    if (in_loop_ && cursor_.accept("break")) return {Jump::kBreak};
    if (in_loop_ && cursor_.accept("continue")) return {Jump::kContinue};
    cursor_.fail_here(concat("the tag '", cursor_.peek().text, "' is misplaced or not supported"));
  }

  If conditional() {
    If result;
    do {
      Expression condition = expressions_.expressions();
      result.branches.push_back({std::move(condition), block_until({"elif", "else", "endif"})});
    } while (cursor_.accept("elif"));
    if (cursor_.accept("else")) result.otherwise = block_until({"endif"});
    cursor_.next();
    return result;
  }

  For loop() {
    For result{.target = expressions_.target()};
    cursor_.expect("in");
    result.sequence = expressions_.loop_sequence();
    if (cursor_.accept("if")) result.condition = expressions_.expression();
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.body = block_until({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (cursor_.accept("else")) result.otherwise = block_until({"endfor"});
    cursor_.next();
    return result;
  }

  Statement assignment() {
    Expression target = expressions_.target();
    if (cursor_.accept("=")) return {Set{std::move(target), expressions_.expressions()}};
    return {capture(std::move(target), false, "endset")};
  }

  Capture capture(std::optional<Expression> target, bool has_filter, std::string_view end) {
    Expression filters = expressions_.block_filters(has_filter);
    return {std::move(target), std::move(filters), separate_block(end)};
  }

  Macro macro() {
    Macro result{.name = cursor_.expect_name()};
    result.parameters = parameters();
    result.body = separate_block("endmacro");
    return result;
  }

  CallBlock call_block() {
    CallBlock result{.caller = {.name = "caller"}};
    if (cursor_.at("(")) result.caller.parameters = parameters();
    result.call = expressions_.expression();
    if (result.call.kind != Expression::Kind::kCall) cursor_.fail_expecting("a call");
    result.caller.body = separate_block("endcall");
    return result;
  }

  std::vector<Macro::Parameter> parameters() {
    std::vector<Macro::Parameter> result;
    cursor_.expect("(");
    while (!cursor_.accept(")")) {
      if (!result.empty()) cursor_.expect(",");
      result.push_back({cursor_.expect_name()});
      if (cursor_.accept("=")) result.back().fallback = expressions_.expression();
    }
    return result;
  }

  Cursor cursor_;
  ExpressionParser expressions_;
  uint32_t depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).whole_template(); }

}  // namespace shoal::jinja
