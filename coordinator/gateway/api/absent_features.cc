#include "coordinator/gateway/api/absent_features.h"

#include <limits>
#include <string_view>

#include "coordinator/gateway/api/common_fields.h"

namespace shoal::gateway {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// It is off if it is false or empty.
struct Option {
  const char* field;
  std::string_view feature;
};

constexpr Option kOptions[] = {
    {"grammar", "a GBNF grammar rather than a JSON schema"},
    {"guided_grammar", "a grammar rather than a JSON schema"},
    {"guided_regex", "a regular expression rather than a JSON schema"},
    {"guided_choice", "a list of choices rather than a JSON schema"},
    {"guided_whitespace_pattern", "a pattern for JSON's white space"},
    {"structural_tag", "structural tags"},
    {"use_beam_search", "beam search"},
    {"allowed_token_ids", "a list of the only tokens to draw from"},
    {"bad_words", "banned words"},
    {"logits_processors", "logits processors"},
    {"repetition_detection", "an end to answers that repeat themselves"},
    {"watermarking", "a watermark"},
    {"vllm_xargs", "an extension of vLLM"},
    {"truncate_prompt_tokens", "a prompt that is cut to fit"},
    {"prompt_embeds", "a prompt of embeddings"},
    {"documents", "documents beside the messages"},
    {"chat_template", "a template of the request's own"},
    {"generation_prompt", "an opening of the turn of the request's own"},
    {"preserved_tokens", "a list of control tokens to show"},
    {"reasoning_budget_message", "a message when the thinking's budget is spent"},
    {"prompt_logprobs", "the prompt's log-probabilities"},
    {"logprob_token_ids", "the log-probabilities of chosen tokens"},
    {"post_sampling_probs", "probabilities from after the samplers"},
};

// It is off from `least` to `most`.
struct Dial {
  const char* field;
  double least;
  double most;
  std::string_view feature;
};

constexpr Dial kDials[] = {
    {"mirostat", 0, 0, "the Mirostat sampler"},
    {"typical_p", 1, kInfinity, "the typical sampler"},
    {"dry_multiplier", 0, 0, "the DRY sampler"},
    {"xtc_probability", -kInfinity, 0, "the XTC sampler"},
    {"dynatemp_range", -kInfinity, 0, "a dynamic temperature"},
    {"top_n_sigma", -kInfinity, 0, "the top-n-sigma sampler"},
    {"adaptive_target", -kInfinity, -std::numeric_limits<double>::min(), "the adaptive-p sampler"},
    {"min_keep", -kInfinity, 1, "a least number of tokens to draw from"},
    {"min_tokens", -kInfinity, 0, "a least length of the answer"},
};

}  // namespace

void refuse_absent_features(const Fields& fields) {
  for (const auto& [field, feature] : kOptions) refuse_if_given(fields, field, feature);
  for (const Fields& adapter : fields.objects("lora")) {
    if (adapter.real("scale") != 0) refuse_unsupported(fields, "lora", "LoRA adapters");
  }
  if (fields.boolean("parse_tool_calls") == false) {
    refuse_unsupported(fields, "parse_tool_calls", "calls as text");
  }
  for (const auto& [field, least, most, feature] : kDials) {
    const double value = fields.real(field).value_or(most);
    if (value < least || value > most) refuse_unsupported(fields, field, feature);
  }
}

}  // namespace shoal::gateway
