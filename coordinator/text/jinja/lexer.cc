#include "coordinator/text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/utf8.h"
#include "engine/base/error.h"

namespace shoal::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Every line ends in \n, but for the last.
std::string with_plain_newlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// If `text` begins with a tag that holds just `word`, the offset of its closing -%}, +%} or %}.
std::optional<size_t> end_of_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return std::nullopt;
  std::string_view rest = text.substr(2);
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  rest = strip(rest, Ends::kLeft);
  if (!rest.starts_with(word)) return std::nullopt;
  rest = strip(rest.substr(word.size()), Ends::kLeft);
  if (!rest.starts_with("%}") && !rest.starts_with("-%}") && !rest.starts_with("+%}")) {
    return std::nullopt;
  }
  return text.size() - rest.size();
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() {
    while (true) {
      read_text(next_tag());
      if (rest_.empty()) break;
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const std::optional<size_t> end = end_of_bare_tag(rest_, "raw")) {
        read_raw(*end);
      } else {
        read_tag();
      }
    }
    add(Lexeme::Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += std::ranges::count(taken, '\n');
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_spaces() { take(rest_.size() - strip(rest_, Ends::kLeft).size()); }
  void add(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  size_t next_tag() const {
    for (size_t at = rest_.find('{'); at != std::string_view::npos; at = rest_.find('{', at + 1)) {
      if (peek(at + 1) == '{' || peek(at + 1) == '%' || peek(at + 1) == '#') return at;
    }
    return rest_.size();
  }

  // Takes the text before a tag, less the white space that the tag claims.
  void read_text(size_t size) {
    const bool begins_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = take(size);
    if (peek(2) == '-') {
      text = strip(text, Ends::kRight);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || begins_line) && strip(text.substr(last_line), Ends::kLeft).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(Lexeme::Kind::kText, text);
  }

  // Takes the end of a tag, if it is next, with the white space that it claims.
  bool accept_close(std::string_view close, bool trims_newline) {
    const char sign = peek() == '-' || peek() == '+' ? peek() : '\0';
    const size_t at = sign != '\0' ? 1 : 0;
    if (rest_.substr(at, 2) != close) return false;
    take(at + 2);
    if (sign == '-') skip_spaces();
    if (sign == '\0' && trims_newline && peek() == '\n') take(1);
    return true;
  }

  void take_open() { take(peek(2) == '-' || peek(2) == '+' ? 3 : 2); }

  void skip_comment() {
    take_open();
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) fail("line ", line_, ": a comment is never closed");
    take(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    accept_close("#}", true);
  }

  void read_raw(size_t end_of_open) {
    take(end_of_open);
    accept_close("%}", false);
    for (size_t at = rest_.find("{%"); at != std::string_view::npos;
         at = rest_.find("{%", at + 1)) {
      if (const std::optional<size_t> end = end_of_bare_tag(rest_.substr(at), "endraw")) {
        read_text(at);
        take(*end);
        accept_close("%}", true);
        return;
      }
    }
    fail("line ", line_, ": a raw block is never closed");
  }

  void read_tag() {
    const bool is_statement = peek(1) == '%';
    const std::string_view close = is_statement ? "%}" : "}}";
    const uint32_t first_line = line_;
    add(Lexeme::Kind::kSymbol, rest_.substr(0, 2));
    take_open();
    braces_ = 0;
    for (skip_spaces(); !rest_.empty(); skip_spaces()) {
      const uint32_t line = line_;
      if (braces_ == 0 && accept_close(close, is_statement)) {
        lexemes_.push_back({Lexeme::Kind::kSymbol, std::string(close), line});
        return;
      }
      read_lexeme();
    }
    fail("line ", first_line, ": a tag is never closed");
  }

  void read_lexeme() {
    if (is_letter(peek())) {
      size_t size = 1;
      while (is_letter(peek(size)) || is_digit(peek(size))) ++size;
      add(Lexeme::Kind::kName, take(size));
    } else if (is_digit(peek())) {
      read_number();
    } else if (peek() == '"' || peek() == '\'') {
      read_string();
    } else {
      read_symbol();
    }
  }

  void read_number() {
    const auto after_digits = [&](size_t at) {
      while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
      return at;
    };
    size_t size = after_digits(0);
    // In `rows.0.1` the numbers are two indices.
    if (*(rest_.data() - 1) != '.') {
      if (peek(size) == '.' && is_digit(peek(size + 1))) size = after_digits(size + 1);
      const size_t exponent = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_digit(peek(exponent))) {
        size = after_digits(exponent);
      }
    }
    add(Lexeme::Kind::kNumber, take(size));
    std::erase(lexemes_.back().text, '_');
  }

  void read_string() {
    const uint32_t first_line = line_;
    const char quote = take(1)[0];
    std::string text;
    while (peek() != quote) {
      if (rest_.size() < 2) fail("line ", first_line, ": a string is never closed");
      const char next = take(1)[0];
      text += next == '\\' ? read_escape() : std::string(1, next);
    }
    take(1);
    add(Lexeme::Kind::kString, text);
  }

  std::string read_escape() {
    if (peek() >= '0' && peek() <= '7') return read_code(8, 1, 3);
    const char letter = take(1)[0];
    if (letter == '\n') return {};
    if (letter == 'x') return read_code(16, 2, 2);
    if (letter == 'u') return read_code(16, 4, 4);
    if (letter == 'U') return read_code(16, 8, 8);
    const size_t known = std::string_view("\\'\"abfnrtv").find(letter);
    if (known == std::string_view::npos) return {'\\', letter};
    return {"\\'\"\a\b\f\n\r\t\v"[known]};
  }

  std::string read_code(int base, size_t fewest_digits, size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t code = 0;
    const size_t size =
        std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if (size < fewest_digits || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) {
      fail("line ", line_, ": a string has a bad escape");
    }
    take(size);
    return utf8::encode(code);
  }

  void read_symbol() {
    constexpr std::array<std::string_view, 6> kPairs = {"//", "**", "==", "!=", "<=", ">="};
    if (std::ranges::find(kPairs, rest_.substr(0, 2)) != kPairs.end()) {
      add(Lexeme::Kind::kSymbol, take(2));
      return;
    }
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(peek()) == std::string_view::npos) {
      fail("line ", line_, ": unexpected character '", utf8::encode(utf8::decode(rest_).code), "'");
    }
    if (peek() == '{') ++braces_;
    if (peek() == '}' && braces_ > 0) --braces_;
    add(Lexeme::Kind::kSymbol, take(1));
  }

  std::string_view source_;
  std::string_view rest_;
  uint32_t line_ = 1;
  size_t braces_ = 0;  // open in this tag: inside them, }} does not end it
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  return Lexer(with_plain_newlines(source)).run();
}

const Lexeme& Cursor::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& Cursor::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

bool Cursor::at(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::kName || lexeme.kind == Lexeme::Kind::kSymbol) &&
         lexeme.text == word;
}

bool Cursor::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(concat("'", word, "'"));
}

std::string Cursor::expect_name() {
  if (peek().kind != Lexeme::Kind::kName) fail_expecting("a name");
  return next().text;
}

void Cursor::fail_expecting(std::string_view wanted) const {
  const std::string found = peek().kind == Lexeme::Kind::kEnd
                                ? "the end of the template"
                                : "'" + utf8::repair(peek().text.substr(0, 40)) + "'";
  fail_here(concat("expected ", wanted, ", but found ", found));
}

void Cursor::fail_here(std::string_view message) const {
  fail("line ", peek().line, ": ", message);
}

}  // namespace shoal::jinja
