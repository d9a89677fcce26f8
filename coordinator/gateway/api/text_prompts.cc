#include "coordinator/gateway/api/text_prompts.h"

#include <nlohmann/json.hpp>

#include "coordinator/gateway/http/http_server.h"
#include "coordinator/text/utf8.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

// The layout of a repository that Qwen's code models were trained on, where the model has it.
void append_context(const std::vector<Gap::File>& files, const Tokenizer& tokenizer,
                    MarkedText& text) {
  if (files.empty()) return;
  const bool has_markup =
      tokenizer.find_special("<|repo_name|>") && tokenizer.find_special("<|file_sep|>");
  if (has_markup) text.append("<|repo_name|>project\n");
  for (const Gap::File& file : files) {
    if (has_markup) text.append("<|file_sep|>");
    text.append(concat(file.name, "\n", file.text, has_markup ? "" : "\n\n"), Origin::kClient);
  }
  if (has_markup) text.append("<|file_sep|>file\n");
}

}  // namespace

std::vector<Token> read_token_ids(const Fields& fields, const std::string& name, const Json& ids,
                                  const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const Json& id : ids) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= tokenizer.size()) {
      fields.refuse(name, concat("must hold token ids from 0 to ", tokenizer.size() - 1,
                                 ", and item ", tokens.size(), " is not one"));
    }
    tokens.push_back(id.get<Token>());
  }
  return tokens;
}

std::vector<const Json*> items_of_batch(const Fields& fields, const std::string& name) {
  const Json* given = fields.find(name);
  std::vector<const Json*> items = {given};
  if (given != nullptr && given->is_array() && !given->empty() && !given->front().is_number()) {
    items.clear();
    for (const Json& item : *given) items.push_back(&item);
  }
  for (const Json* item : items) {
    if (item != nullptr && (item->is_string() || item->is_array())) continue;
    fields.expected(name, "a string or an array of token ids, or an array of those");
  }
  return items;
}

std::vector<Token> read_prompt(const Fields& fields, const Json& item, const Tokenizer& tokenizer,
                               const MemoryMeter& meter) {
  if (item.is_array()) return read_token_ids(fields, "prompt", item, tokenizer);
  std::vector<Token> tokens = tokenizer.encode(item.get_ref<const std::string&>(), meter);
  if (fields.boolean("add_special_tokens") == false) return tokens;
  return tokenizer.with_bos(std::move(tokens));
}

std::string spell_tokens(const std::vector<Token>& tokens, const Tokenizer& tokenizer,
                         const MemoryMeter& meter, const Fields& fields, const std::string& name) {
  // The text is copied a few times, and as JSON a byte may take six.
  constexpr size_t kCostOfSpeltByte = 12;
  size_t size = 0;
  for (const Token token : tokens) size += tokenizer.bytes(token).size();
  if (size > HttpLimits::kMaxBodyBytes)
    fields.refuse(name, "would spell more text than a request may hold");
  meter.take(kCostOfSpeltByte * size);
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.bytes(token);
  return utf8::repair(bytes);
}

std::vector<Token> gap_prompt(const Gap& gap, const Tokenizer& tokenizer, const MemoryMeter& meter,
                              const Fields& fields, const std::string& name) {
  MarkedText text;
  append_context(gap.context, tokenizer, text);
  for (const auto& [tag, part] :
       {std::pair("<|fim_prefix|>", &gap.before), std::pair("<|fim_suffix|>", &gap.after),
        std::pair("<|fim_middle|>", &gap.start)}) {
    if (!tokenizer.find_special(tag)) {
      fields.refuse(name, concat("asks to fill in the middle, but this model has no ", tag),
                    "unsupported_value");
    }
    text.append(tag);
    text.append(*part, Origin::kClient);
  }
  return tokenizer.with_bos(tokenizer.encode(text, meter));
}

}  // namespace shoal::gateway
