#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::jinja {

struct Lexeme {
  enum class Kind : uint8_t {
    kText,  // outside any tag
    kName,
    kString,  // with its escapes resolved
    kNumber,
    kSymbol,  // an operator, a bracket, or one of {{ }} {% %}
    kEnd,
  };

  Kind kind;
  std::string text;
  uint32_t line;
};

// Drops comments, and white space as trim_blocks and lstrip_blocks do. The last lexeme is kEnd.
std::vector<Lexeme> lex(std::string_view source);

// Reads through lexemes. Its errors name the line.
class Cursor {
 public:
  explicit Cursor(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();

  // `word` is a keyword or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();

  [[noreturn]] void fail_expecting(std::string_view wanted) const;
  [[noreturn]] void fail_here(std::string_view message) const;

 private:
  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
};

}  // namespace shoal::jinja
