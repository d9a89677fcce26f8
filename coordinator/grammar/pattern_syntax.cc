#include "coordinator/grammar/pattern_syntax.h"

#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "coordinator/text/utf8.h"

namespace shoal::grammar {
namespace {

using Kind = Expression::Kind;

constexpr size_t kMostBytes = 8192;
constexpr int kMostGroupDepth = 64;

Reading opposite(Reading reading) {
  return reading == Reading::kNarrow ? Reading::kWide : Reading::kNarrow;
}

// \d, \w or \s.
CharSet shorthand(char letter, Reading reading) {
  std::vector<CharRange> ranges = {{'0', '9'}};
  std::vector<CharRange> disputed = {{0x80, 0x10ffff}};
  if (letter == 'w') ranges = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter == 's') {
    ranges = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},
              {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
              {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
    disputed = {{0x1c, 0x1f}, {0x85, 0x85}, {0xfeff, 0xfeff}};
  }
  if (reading == Reading::kWide) ranges.insert(ranges.end(), disputed.begin(), disputed.end());
  return one_of(std::move(ranges));
}

Expression from_start(Expression expression) {
  return {.parts = {{.kind = Kind::kStart}, std::move(expression)}};
}

class Parser {
 public:
  Parser(std::string_view source, Reading reading) : rest_(source), reading_(reading) {}

  Pattern pattern() {
    Pattern result;
    const bool looks_ahead = rest_.starts_with("^(?=") || rest_.starts_with("^(?!");
    if (looks_ahead) take("^");
    while (looks_ahead) {
      if (take("(?=")) {
        result.wanted.push_back(from_start(group(1)));
      } else if (take("(?!")) {
        reading_ = opposite(reading_);
        result.unwanted.push_back(from_start(group(1)));
        reading_ = opposite(reading_);
      } else {
        break;
      }
    }
    result.wanted.push_back(looks_ahead ? from_start(sequence(0)) : choice(0));
    if (!rest_.empty()) cannot_enforce("it has a '", rest_[0], "' out of place");
    return result;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) cannot_enforce("it ends too early");
    const utf8::Character character = utf8::decode(rest_);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  // Of at most `digits` digits.
  std::optional<uint32_t> number(int base, size_t digits) {
    const std::string_view text = rest_.substr(0, digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - text.data());
    return value;
  }

  Expression choice(int depth) {
    if (depth > kMostGroupDepth)
      cannot_enforce("its groups are nested more than ", kMostGroupDepth, " deep");
    Expression result{.kind = Kind::kChoice, .parts = {sequence(depth)}};
    while (take("|")) result.parts.push_back(sequence(depth));
    return result;
  }

  // After its opening.
  Expression group(int depth) {
    Expression result = choice(depth);
    if (!take(")")) cannot_enforce("a group is not closed");
    return result;
  }

  Expression sequence(int depth) {
    Expression result;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      Expression part = atom(depth);
      if (const std::optional<Count> times = quantifier()) {
        take("?");  // laziness changes which match is found, but not whether one is
        part = {.kind = Kind::kRepeat, .parts = {std::move(part)}, .times = *times};
      }
      result.parts.push_back(std::move(part));
    }
    return result;
  }

  std::optional<Count> quantifier() {
    if (take("*")) return Count{};
    if (take("+")) return Count{.least = 1};
    if (take("?")) return Count{.most = 1};
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> least = number(10, 9);
    const std::optional<uint32_t> most = take(",") ? number(10, 9) : least;
    if (!least || !take("}") || (most && *most < *least)) cannot_enforce("a {} is malformed");
    return Count{*least, most.value_or(Count::kUnbounded)};
  }

  Expression atom(int depth) {
    if (take("^")) return {.kind = Kind::kStart};
    if (take("$")) return {.kind = Kind::kEnd};
    if (take("(")) {
      skip_group_kind();
      return group(depth + 1);
    }
    if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') {
      cannot_enforce("a '", rest_[0], "' has nothing to repeat");
    }
    Expression result{.kind = Kind::kCharacter};
    if (take(".")) {
      result.characters = reading_ == Reading::kWide
                              ? all_but({{'\n', '\n'}})
                              : all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    } else {
      result.characters = take("[") ? bracketed() : character(reading_);
    }
    return result;
  }

  void skip_group_kind() {
    if (!take("?") || take(":")) return;
    if (take("=") || take("!") || take("<=") || take("<!")) {
      cannot_enforce("it looks around, other than ahead from a leading ^");
    }
    if (!take("<") && !take("P<")) cannot_enforce("it has flags, or an unknown kind of group");
    while (next() != '>') continue;
  }

  CharSet bracketed() {
    const bool negated = take("^");
    const Reading reading = negated ? opposite(reading_) : reading_;
    const auto single = [](const CharSet& set) {
      return set.size() == 1 && set[0].first == set[0].last;
    };
    // Dialects differ on all of these.
    if (rest_.starts_with("]") || rest_.starts_with("[:")) cannot_enforce("a [] is ambiguous");
    std::vector<CharRange> ranges;
    while (!take("]")) {
      CharSet set = character(reading);
      if (single(set) && !rest_.starts_with("-]") && take("-")) {
        const CharSet last = character(reading);
        if (!single(last) || last[0].last < set[0].first) cannot_enforce("a range is malformed");
        set[0].last = last[0].last;
      }
      ranges.insert(ranges.end(), set.begin(), set.end());
    }
    return negated ? all_but(std::move(ranges)) : one_of(std::move(ranges));
  }

  // One character, or an escape that stands for several.
  CharSet character(Reading reading) {
    char32_t code = next();
    if (code != '\\') return {{code, code}};
    code = next();
    if (code >= 0x80 || std::isalnum(static_cast<int>(code)) == 0) return {{code, code}};
    const auto letter = static_cast<char>(code);
    if (letter == 'd' || letter == 'w' || letter == 's') return shorthand(letter, reading);
    if (letter == 'D' || letter == 'W' || letter == 'S') {
      return all_but(shorthand(static_cast<char>(letter - 'A' + 'a'), opposite(reading)));
    }
    if (const size_t found = std::string_view("tnvfr").find(letter); found != std::string::npos) {
      code = static_cast<char32_t>('\t' + found);
    } else if (letter == 'x' || letter == 'u') {
      code = hexadecimal(letter == 'x' ? 2 : 4);
    } else {
      cannot_enforce("it has the escape \\", letter);
    }
    return {{code, code}};
  }

  char32_t hexadecimal(size_t digits) {
    const size_t before = rest_.size();
    const std::optional<uint32_t> code = number(16, digits);
    if (!code || before - rest_.size() != digits || (*code >= 0xd800 && *code <= 0xdfff)) {
      cannot_enforce("an escape is not ", digits, " hexadecimal digits of a character");
    }
    return *code;
  }

  std::string_view rest_;
  Reading reading_;
};

}  // namespace

Pattern parse_pattern(std::string_view source, Reading reading) {
  if (source.size() > kMostBytes) cannot_enforce("it is longer than ", kMostBytes, " bytes");
  return Parser(source, reading).pattern();
}

}  // namespace shoal::grammar
