// The input is the name of a pre-tokenizer, lines that add to a small vocabulary, an empty line,
// and a text. A line is "+LEFT RIGHT" for a merge, "=KEY NUMBER", or a token's type and spelling.

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "coordinator/text/tokenizer/composition.h"
#include "coordinator/text/tokenizer/pre_tokenizer.h"
#include "coordinator/text/tokenizer/vocabulary.h"
#include "tests/coordinator/text/tokenizer/test_vocabulary.h"
#include "tests/fuzz/target.h"

namespace shoal::fuzz {
namespace {

using Pieces = std::vector<std::string>;

testing::TestVocabulary read_vocabulary(std::string_view pre_tokenizer, std::string_view lines) {
  testing::TestVocabulary vocabulary;
  vocabulary.keys["pre"] = pre_tokenizer;
  while (!lines.empty()) {
    const char kind = lines[0];
    std::string_view line = take_until(lines, "\n").substr(kind == '\n' ? 0 : 1);
    if (kind == '+') {
      vocabulary.merges.push_back(line);
    } else if (kind == '=') {
      const std::string key(take_until(line, " "));
      int64_t number = 0;
      std::from_chars(line.data(), line.data() + line.size(), number);
      vocabulary.keys[key] = number;
    } else {
      vocabulary.add(std::string(line), kind - '0');
    }
  }
  return vocabulary;
}

std::string spelt(std::string_view spelling) {
  std::string bytes;
  append_spelt_bytes(spelling, bytes);
  return bytes;
}

// Byte-pair encoding as its definition has it: join the pair of the lowest rank, the leftmost
// first.
class PlainEncoder {
 public:
  PlainEncoder(const testing::TestVocabulary& vocabulary, std::string_view pre_tokenizer)
      : rule_(pre_tokenizer), vocabulary_(vocabulary.metadata()) {
    for (size_t rank = 0; std::string_view merge : vocabulary.merges) {
      const std::string left = spelt(take_until(merge, " "));
      const std::string right = spelt(merge);
      if (vocabulary_.find_ordinary(left + right)) ranks_.insert({{left, right}, rank++});
    }
  }

  std::vector<Token> encode(std::string_view text) const {
    std::vector<Token> tokens;
    PreTokenizer::Pieces words(rule_, text);
    for (std::string_view word = words.next(); !word.empty(); word = words.next()) {
      for (const std::string& piece : merge(word)) {
        tokens.push_back(vocabulary_.find_ordinary(piece).value());
      }
    }
    return tokens;
  }

 private:
  Pieces merge(std::string_view word) const {
    if (rule_.habits().takes_whole_pieces && vocabulary_.find_ordinary(word))
      return {std::string(word)};
    Pieces pieces;
    for (const char byte : word) pieces.emplace_back(1, byte);
    while (true) {
      std::pair<size_t, size_t> best = {SIZE_MAX, 0};  // a rank and a place
      for (size_t at = 0; at + 1 < pieces.size(); ++at) {
        const auto found = ranks_.find({pieces[at], pieces[at + 1]});
        if (found != ranks_.end()) best = std::min(best, {found->second, at});
      }
      if (best.first == SIZE_MAX) return pieces;
      pieces[best.second] += pieces[best.second + 1];
      pieces.erase(pieces.begin() + static_cast<ptrdiff_t>(best.second) + 1);
    }
  }

  PreTokenizer rule_;
  Vocabulary vocabulary_;
  std::map<std::pair<std::string, std::string>, size_t> ranks_;
};

void check_round_trip(const Tokenizer& tokenizer, std::span<const Token> tokens,
                      std::string_view text) {
  std::string bytes;
  std::string shown;
  utf8::Stream stream;
  for (const Token token : tokens) {
    expect(!tokenizer.bytes(token).empty(), "every token spells something");
    bytes += tokenizer.bytes(token);
    shown += stream.push(tokenizer.bytes(token));
  }
  shown += stream.finish();
  expect(bytes == text, "the tokens spell the text");
  expect(shown == utf8::repair(text) && utf8::valid_prefix(shown) == shown.size(),
         "a stream of tokens shows the text as UTF-8");
}

bool check(std::string_view input) {
  // The plain encoder is quadratic.
  constexpr size_t kLongestCompared = 300;
  std::string_view lines = take_until(input, "\n\n");
  const std::string_view pre_tokenizer = take_until(lines, "\n");
  const testing::TestVocabulary vocabulary = read_vocabulary(pre_tokenizer, lines);
  std::optional<Tokenizer> tokenizer;
  if (!accepts([&] { tokenizer.emplace(vocabulary.metadata()); })) return false;

  // Special tokens are cut out before the rest is composed, so only a client's text is foreseeable.
  if (PreTokenizer(pre_tokenizer).habits().composes && may_compose(input)) {
    check_round_trip(*tokenizer, tokenizer->encode(MarkedText(std::string(input), Origin::kClient)),
                     compose(input));
    return true;
  }
  check_round_trip(*tokenizer, tokenizer->encode(input), input);
  const std::vector<Token> as_client =
      tokenizer->encode(MarkedText(std::string(input), Origin::kClient));
  check_round_trip(*tokenizer, as_client, input);
  expect(std::ranges::none_of(as_client, [&](Token token) { return tokenizer->is_control(token); }),
         "a client's text makes no control token");
  if (input.size() <= kLongestCompared) {
    expect(as_client == PlainEncoder(vocabulary, pre_tokenizer).encode(input),
           "the tokens are those of plain byte-pair encoding");
  }
  return true;
}

}  // namespace

const Target kTarget = {"tokenizer", 1000, check};

}  // namespace shoal::fuzz
