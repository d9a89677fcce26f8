// The one request that embeddings and reranking are translated to, in every API.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/served_model.h"

namespace shoal::gateway {

// What the model has made of a request's texts.
struct Summaries {
  std::vector<std::vector<float>> rows;  // in the texts' order
  size_t tokens = 0;
  double seconds = 0;
};

struct SummaryRequest {
  struct Text {
    std::vector<Token> tokens;
    uint32_t first_part = 0;  // as a Segment's
  };

  std::vector<Text> texts;
  std::string field;  // that they are the items of
  bool may_be_cut = false;
  KeepFor keep_for;
  size_t other_bytes = 0;  // that `spell` holds
  // The request and the summaries must outlive the result.
  std::function<LazyText(const Summaries&)> spell;
};

// As users are told it.
std::string_view purpose_of(Summary summary);

// All that follow throw an ApiError.

// Refuses a model that was not made for this: to generate with kNone, to rerank with kScore, and
// otherwise to embed.
void require_purpose(const ServedModel& model, Summary like);

// A client's text as an embedding model reads it. It makes no control token.
std::vector<Token> text_tokens(std::string text, const Tokenizer& tokenizer,
                               const MemoryMeter& meter);

// The field is a text, an array of token ids, or an array of either.
SummaryRequest read_texts(const Fields& fields, const std::string& name, const ServedModel& model,
                          const MemoryMeter& meter);

// Refuses a text of more tokens, unless the request allows it to be cut.
void fit_texts(SummaryRequest& request, uint32_t most_tokens);

// How an embedding is given.
struct EmbeddingShape {
  uint32_t dimensions = 0;
  bool is_normalised = true;

  static EmbeddingShape read(const Fields& fields, const ServedModel& model);

  std::vector<float> of(std::span<const float> row) const;
  // An array of numbers, each with just the digits that a float needs.
  std::string json_of(std::span<const float> row) const;
};

}  // namespace shoal::gateway
