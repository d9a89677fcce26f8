#include "coordinator/text/chat/reply_parser.h"

#include <algorithm>

#include "coordinator/text/chat/harmony_parser.h"
#include "coordinator/text/chat/tag_parser.h"

namespace shoal {

bool is_silent(Token token, const Tokenizer& tokenizer) {
  return tokenizer.is_control(token) && !is_dialect_tag(tokenizer.bytes(token));
}

ReplyParser::ReplyParser(const Tokenizer& tokenizer, const ReplyOptions& options)
    : tokenizer_(tokenizer) {
  if (options.dialect != nullptr && options.dialect->has_channels) {
    markup_ = std::make_unique<HarmonyParser>(options);
  } else {
    markup_ = std::make_unique<TagParser>(options);
  }
}

ReplyDelta ReplyParser::push(Token token) {
  const std::string_view bytes = tokenizer_.bytes(token);
  if (!is_silent(token, tokenizer_)) return push_bytes(bytes);
  if (std::ranges::binary_search(tokenizer_.end_tokens(), token)) return {};
  return markup_->push_control(utf8::repair(bytes));
}

}  // namespace shoal
