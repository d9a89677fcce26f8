#include "coordinator/gateway/api/summary_request.h"

#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/text_prompts.h"

namespace shoal::gateway {

std::string_view purpose_of(Summary summary) {
  if (summary == Summary::kNone) return "text";
  return summary == Summary::kScore ? "reranking" : "embeddings";
}

void require_purpose(const ServedModel& model, Summary like) {
  if (purpose_of(model.summary) == purpose_of(like)) return;
  throw ApiError{.message = concat(model.name, " is a model for ", purpose_of(model.summary),
                                   ", and this needs one for ", purpose_of(like)),
                 .param = "model",
                 .code = "model_not_suited"};
}

std::vector<Token> text_tokens(std::string text, const Tokenizer& tokenizer,
                               const MemoryMeter& meter) {
  return tokenizer.closed(tokenizer.encode(MarkedText(std::move(text), Origin::kClient), meter));
}

SummaryRequest read_texts(const Fields& fields, const std::string& name, const ServedModel& model,
                          const MemoryMeter& meter) {
  require_purpose(model, Summary::kMean);
  const Tokenizer& tokenizer = model.tokenizer;
  SummaryRequest request{.field = fields.path(name)};
  for (const Json* item : items_of_batch(fields, name)) {
    request.texts.push_back({item->is_array() ? read_token_ids(fields, name, *item, tokenizer)
                                              : tokenizer.with_bos(text_tokens(
                                                    item->get<std::string>(), tokenizer, meter))});
  }
  return request;
}

void fit_texts(SummaryRequest& request, uint32_t most_tokens) {
  for (size_t index = 0; index < request.texts.size(); ++index) {
    std::vector<Token>& tokens = request.texts[index].tokens;
    if (!tokens.empty() && tokens.size() <= most_tokens) continue;
    const std::string name = concat(request.field, '[', index, ']');
    if (tokens.empty()) Fields(nullptr).refuse(name, "is empty");
    if (!request.may_be_cut) {
      Fields(nullptr).refuse(
          name,
          concat("is too long: it comes to ", tokens.size(),
                 " tokens, and the model reads at most ", most_tokens, "; send it in parts"),
          "context_length_exceeded");
    }
    // The token that closes it stays.
    tokens.erase(tokens.begin() + most_tokens - 1, tokens.end() - 1);
  }
}

EmbeddingShape EmbeddingShape::read(const Fields& fields, const ServedModel& model) {
  // As llama-server has it: -1 for none, and otherwise the order of the norm.
  const int64_t norm = fields.integer("embd_normalize", -1, INT32_MAX).value_or(2);
  if (norm != 2 && norm != -1) refuse_unsupported(fields, "embd_normalize", "a norm other than 2");
  const uint32_t all = model.summary_width;
  return {static_cast<uint32_t>(fields.integer("dimensions", 1, all).value_or(all)), norm == 2};
}

std::vector<float> EmbeddingShape::of(std::span<const float> row) const {
  std::vector<float> values(row.begin(), row.begin() + dimensions);
  const double length = std::sqrt(std::transform_reduce(
      values.begin(), values.end(), 0.0, std::plus(), [](double value) { return value * value; }));
  if (!is_normalised || length == 0) return values;
  for (float& value : values) value = static_cast<float>(value / length);
  return values;
}

std::string EmbeddingShape::json_of(std::span<const float> row) const {
  return fmt::format("[{}]", fmt::join(of(row), ","));
}

}  // namespace shoal::gateway
