// OpenAI's embeddings.

#include <openssl/evp.h>

#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/common_fields.h"

namespace shoal::gateway {
namespace {

// Of the floats' bytes, as a JSON string.
std::string base64_of(std::span<const float> values) {
  std::string text(4 * ceil_div<size_t>(values.size_bytes(), 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(values.data()),
                  static_cast<int>(values.size_bytes()));
  return '"' + text + '"';
}

}  // namespace

SummaryRequest read_embeddings_request(std::string body, const ServedModel& model,
                                       const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  refuse_if_given(fields, "truncate_prompt_tokens", "a text that is cut to fit");
  const std::string encoding = fields.text("encoding_format").value_or("float");
  if (encoding != "float" && encoding != "base64")
    fields.expected("encoding_format", "float or base64");
  SummaryRequest request = read_texts(fields, "input", model, meter);
  request.spell = [&model, shape = EmbeddingShape::read(fields, model),
                   is_base64 = encoding == "base64"](const Summaries& summaries) {
    const Json usage = {{"prompt_tokens", summaries.tokens}, {"total_tokens", summaries.tokens}};
    LazyText text(open_at({{"object", "list"}, {"model", model.name}, {"usage", usage}}, "data") +
                  "[");
    text.add_each(summaries.rows.size(), [=, &summaries](size_t index) {
      const std::vector<float>& row = summaries.rows[index];
      return (index == 0 ? "" : ",") +
             open_at({{"object", "embedding"}, {"index", index}}, "embedding") +
             (is_base64 ? base64_of(shape.of(row)) : shape.json_of(row)) + "}";
    });
    text.add("]}");
    return text;
  };
  return request;
}

}  // namespace shoal::gateway
