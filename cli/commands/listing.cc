#include "cli/commands/listing.h"

#include <algorithm>
#include <map>
#include <memory>

#include "coordinator/text/tokenizer/kind.h"
#include "engine/base/disk_file.h"
#include "engine/model/layout.h"
#include "proto/wire/weights/digest.h"

namespace shoal::cli {
namespace {

gateway::ModelFacts facts_of(const gguf::File& file, const std::string& name,
                             const ModelOptions& options) {
  const ModelConfig config = read_layout(file, options.rope).config;
  const uint32_t asked = config.is_encoder ? 0 : options.plan.context_tokens;
  gateway::ModelFacts facts{
      .name = name,
      .architecture = config.architecture,
      .summary = config.summary,
      .is_encoder = config.is_encoder,
      .context = asked != 0 ? std::min(asked, config.context) : config.context,
      .width = config.width};
  std::map<WeightType, uint64_t> values_by_type;
  for (const gguf::TensorInfo& tensor : file.tensors()) {
    const uint64_t values = tensor.shape[0] * tensor.shape[1] * tensor.shape[2] * tensor.shape[3];
    values_by_type[tensor.type] += values;
    facts.parameters += values;
  }
  const auto most =
      std::ranges::max_element(values_by_type, {}, [](const auto& each) { return each.second; });
  facts.weight_type = type_info(most->first).name;
  for (const gguf::File::Part& part : file.parts()) facts.file_bytes += part.mapping.bytes().size();
  facts.modified =
      DiskFile(file.parts()[0].mapping.path(), DiskFile::Mode::kRead).status().st_mtime;
  facts.digest =
      weights::Digest::of(concat(name, ' ', facts.file_bytes, ' ', facts.modified)).hex();
  return facts;
}

}  // namespace

gateway::Listing listing_of(const gguf::File& file, const std::string& name,
                            const ModelOptions& options, const ReplyFlags& replies,
                            bool defers_text) {
  gateway::Listing listing;
  listing.facts = facts_of(file, name, options);
  listing.describe = [&file, name, replies] { return replies.describe(file, name); };
  if (defers_text) {
    pre_tokenizer_of(file.metadata());  // to refuse one that we lack
  } else {
    listing.describe = [model = listing.describe()] { return model; };
  }
  return listing;
}

}  // namespace shoal::cli
