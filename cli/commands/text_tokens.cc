#include "cli/commands/text_tokens.h"

#include <boost/algorithm/string/replace.hpp>
#include <string>
#include <utility>

#include "cli/flags/text_file.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

std::vector<Token> encode_text(std::string text, const Tokenizer& tokenizer, bool is_markup) {
  if (text.ends_with('\n')) text.pop_back();
  MarkedText marked;
  for (const Token token : tokenizer.encode(text)) {
    const bool is_quoted = tokenizer.is_control(token) && !is_markup;
    marked.append(tokenizer.bytes(token), is_quoted ? Origin::kClient : Origin::kTemplate);
  }
  return tokenizer.with_bos(tokenizer.encode(marked));
}

}  // namespace

std::vector<Token> tokens_of(const std::filesystem::path& path, const Tokenizer& tokenizer) {
  return encode_text(read_text_file(path, "the text"), tokenizer, /*is_markup=*/false);
}

std::vector<Token> tokens_to_learn_from(const std::filesystem::path& path,
                                        const Tokenizer& tokenizer, bool is_markup) {
  std::string text = read_text_file(path, "the text");
  if (text.find('\0') != std::string::npos) fail(path.string(), " is not a text in UTF-8");
  boost::algorithm::replace_all(text, "\r\n", "\n");
  return encode_text(std::move(text), tokenizer, is_markup);
}

}  // namespace shoal::cli
