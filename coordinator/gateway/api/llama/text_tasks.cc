// llama-server's /tokenize, /detokenize and /apply-template.
#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/openai/choices_request.h"
#include "coordinator/gateway/api/text_prompts.h"

namespace shoal::gateway {
namespace {

// A piece that is not whole characters is given as its bytes.
Json with_piece(Token token, const Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.bytes(token);
  const bool is_text = utf8::valid_prefix(bytes) == bytes.size();
  return {
      {"id", token},
      {"piece", is_text ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
}

}  // namespace

LazyText tokenize(std::string body, const ServedModel& model, const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  const Tokenizer& tokenizer = model.tokenizer;
  const Origin origin =
      fields.boolean("parse_special") != false ? Origin::kTemplate : Origin::kClient;
  std::vector<Token> tokens =
      tokenizer.encode(MarkedText(fields.required_text("content"), origin), meter);
  if (fields.boolean("add_special") == true) tokens = tokenizer.with_bos(std::move(tokens));

  const bool with_pieces = fields.boolean("with_pieces") == true;
  const size_t count = tokens.size();
  LazyText reply(R"({"tokens":)");
  reply.count_held(tokens.capacity() * sizeof(Token));
  reply.add_array(count, [tokens = std::move(tokens), with_pieces, &tokenizer](size_t index) {
    return with_pieces ? with_piece(tokens[index], tokenizer) : Json(tokens[index]);
  });
  reply.add("}");
  return reply;
}

LazyText detokenize(std::string body, const ServedModel& model, const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  const Json* ids = fields.find("tokens");
  if (ids == nullptr || !ids->is_array()) fields.expected("tokens", "an array of token ids");
  const std::vector<Token> tokens = read_token_ids(fields, "tokens", *ids, model.tokenizer);
  return LazyText(
      serialize({{"content", spell_tokens(tokens, model.tokenizer, meter, fields, "tokens")}}));
}

LazyText apply_template(std::string body, const ServedModel& model, const MemoryMeter& meter) {
  Json object = parse_body(std::move(body), meter);
  return LazyText(
      serialize({{"prompt", prompt_of(take_chat(object, meter), model, meter).text.str()}}));
}

}  // namespace shoal::gateway
