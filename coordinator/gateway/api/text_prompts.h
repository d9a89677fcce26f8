// Prompts that no chat template makes. All throw an ApiError that names the field at fault.
#pragma once

#include <string>
#include <vector>

#include "coordinator/gateway/api/json.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal::gateway {

// An array of token ids. `name` is the field that holds `ids`.
std::vector<Token> read_token_ids(const Fields& fields, const std::string& name, const Json& ids,
                                  const Tokenizer& tokenizer);

// Of a field that is a string, an array of token ids, or a batch of those.
std::vector<const Json*> items_of_batch(const Fields& fields, const std::string& name);

// One of those in `prompt`. Special tokens match in a string.
std::vector<Token> read_prompt(const Fields& fields, const Json& item, const Tokenizer& tokenizer,
                               const MemoryMeter& meter);

// What those tokens spell, made fit for JSON. `name` is the field to blame if that is more than a
// body may hold.
std::string spell_tokens(const std::vector<Token>& tokens, const Tokenizer& tokenizer,
                         const MemoryMeter& meter, const Fields& fields, const std::string& name);

// Asks a code model for what belongs between two texts.
struct Gap {
  struct File {
    std::string name;
    std::string text;
  };

  std::string before;
  std::string after;
  std::string start;          // of what belongs there
  std::vector<File> context;  // other files of the project
};

// `name` is the field to blame if the model has no tokens for it.
std::vector<Token> gap_prompt(const Gap& gap, const Tokenizer& tokenizer, const MemoryMeter& meter,
                              const Fields& fields, const std::string& name);

}  // namespace shoal::gateway
