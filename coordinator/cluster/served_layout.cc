#include "coordinator/cluster/served_layout.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/model/head_file.h"
#include "engine/model/share.h"

namespace shoal {
namespace {

// Within a family, fine-tunes rename the first few tokens, and larger models pad the end. These are
// llama.cpp's limits, so that the same pairs work in both.
constexpr size_t kRenamedTokens = 5;
constexpr size_t kMostExtraTokens = 128;

void require_same_tokens(const gguf::File& file, const gguf::File& draft_file,
                         std::string_view advice) {
  using Texts = std::vector<std::string_view>;
  const Texts& wanted = file.metadata().get<Texts>("tokenizer.ggml.tokens");
  const Texts& own = draft_file.metadata().get<Texts>("tokenizer.ggml.tokens");
  const size_t common = std::min(own.size(), wanted.size());
  if (std::max(own.size(), wanted.size()) - common > kMostExtraTokens) {
    fail("it has ", own.size(), " tokens, and the model has ", wanted.size(), advice);
  }
  for (size_t token = kRenamedTokens; token < common; ++token) {
    if (own[token] == wanted[token]) continue;
    fail("its token ", token, " is '", own[token], "', and the model's is '", wanted[token], "'",
         advice);
  }
}

// The flags for RoPE are meant for the model, so this keeps what its own file says.
ModelLayout read_draft_layout(const gguf::File& file, const ModelOptions& options) {
  const gguf::File& draft_file = *options.draft_file;
  try {
    ModelLayout layout = read_layout(draft_file);
    require_same_tokens(file, draft_file, "; use a smaller model of the same family");
    validate(layout.config, {},
             {.pages = 1,
              .slots = 1,
              .step_tokens = 1,
              .step_outputs = 1,
              .key_type = options.plan.key_type,
              .value_type = options.plan.value_type});
    return layout;
  } catch (const Error& error) {
    fail("the draft model ", draft_file.parts().front().mapping.path().string(),
         " cannot be used: ", error.what());
  }
}

ModelLayout read_layout_with_head_file(const gguf::File& file, const ModelOptions& options) {
  const gguf::File& head_file = *options.draft_file;
  try {
    ModelLayout layout = read_layout_with_head(file, head_file, options.rope);
    require_same_tokens(file, head_file, "; use the head of this very model");
    return layout;
  } catch (const Error& error) {
    fail("the MTP head ", head_file.parts().front().mapping.path().string(),
         " cannot be used: ", error.what());
  }
}

}  // namespace

ModelLayout layout_to_serve(const gguf::File& file, const ModelOptions& options) {
  // The model comes first, so that its faults are not laid to the other file.
  ModelLayout layout = read_layout(file, options.rope);
  if (!options.draft_file) return layout;
  if (holds_only_a_head(options.draft_file->tensors())) {
    return read_layout_with_head_file(file, options);
  }
  layout.draft_model = std::make_shared<ModelLayout>(read_draft_layout(file, options));
  return layout;
}

}  // namespace shoal
