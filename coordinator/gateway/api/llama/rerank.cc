// Reranking, as Jina's API has it, and as Text Embeddings Inference does. llama-server takes both.

#include <algorithm>
#include <numeric>

#include "coordinator/gateway/api/apis.h"

namespace shoal::gateway {
namespace {

struct Ranking {
  bool is_jinas = true;
  size_t most = 0;
  std::vector<std::string> documents;  // if they are to be given back

  Json entry(size_t index, float score) const {
    Json entry = {{"index", index}, {is_jinas ? "relevance_score" : "score", score}};
    if (!documents.empty()) (is_jinas ? entry["document"] : entry)["text"] = documents[index];
    return entry;
  }
};

// Each is a string, or an object with one as its `text`.
std::vector<std::string> read_documents(const Fields& fields, const std::string& name) {
  const Json* given = fields.find(name);
  if (given == nullptr || !given->is_array()) fields.expected(name, "an array of texts");
  std::vector<std::string> documents;
  for (const Json& item : *given) {
    const Fields own(&item, concat(name, '[', documents.size(), "]."));
    documents.push_back(item.is_string() ? item.get<std::string>() : own.required_text("text"));
  }
  return documents;
}

LazyText spell(const Ranking& ranking, const ServedModel& model, const Summaries& summaries) {
  std::vector<size_t> order(summaries.rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t index) { return summaries.rows[index][0]; });
  const size_t count = std::min(order.size(), ranking.most);
  const Json usage = {{"prompt_tokens", summaries.tokens}, {"total_tokens", summaries.tokens}};
  LazyText text;
  if (ranking.is_jinas) {
    text.add(open_at({{"object", "list"}, {"model", model.name}, {"usage", usage}}, "results"));
  }
  text.add_array(count, [&ranking, &summaries, order = std::move(order)](size_t place) {
    return ranking.entry(order[place], summaries.rows[order[place]][0]);
  });
  if (ranking.is_jinas) text.add("}");
  return text;
}

}  // namespace

SummaryRequest read_rerank_request(std::string body, const ServedModel& model,
                                   const MemoryMeter& meter) {
  require_purpose(model, Summary::kScore);
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  const Tokenizer& tokenizer = model.tokenizer;
  Ranking ranking{
      .is_jinas = fields.find("texts") == nullptr,
      .most = static_cast<size_t>(fields.integer("top_n", 1, INT32_MAX).value_or(INT32_MAX))};
  SummaryRequest request{.field = ranking.is_jinas ? "documents" : "texts"};
  const std::vector<Token> query =
      tokenizer.with_bos(text_tokens(fields.required_text("query"), tokenizer, meter));
  std::vector<std::string> documents = read_documents(fields, request.field);
  for (const std::string& document : documents) {
    std::vector<Token> pair = text_tokens(document, tokenizer, meter);
    meter.take(sizeof(Token) * (query.size() + pair.size()));
    pair.insert(pair.begin(), query.begin(), query.end());
    request.texts.push_back({std::move(pair), static_cast<uint32_t>(query.size())});
    request.other_bytes += sizeof(std::string) + document.size();
  }
  if (ranking.is_jinas ? fields.boolean("return_documents") != false
                       : fields.boolean("return_text") == true) {
    ranking.documents = std::move(documents);
  }
  request.spell = [&model, ranking = std::move(ranking)](const Summaries& summaries) {
    return spell(ranking, model, summaries);
  };
  return request;
}

}  // namespace shoal::gateway
