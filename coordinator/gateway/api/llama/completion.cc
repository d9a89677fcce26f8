// llama-server's /completion and /infill, which share one shape of reply.
#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/chat_fields.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/spelling.h"
#include "coordinator/gateway/api/text_prompts.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

const char* stop_type(const ReplyEnd& end) {
  if (end.stop_string) return "word";
  return end.outcome == Outcome::kLength ? "limit" : "eos";
}

class NativeFormat final : public ReplyFormat {
 public:
  explicit NativeFormat(const ServedModel& model) : model_(model) {}

  std::string id() const override { return id_; }
  LazyText whole(const std::vector<ReplyEvent>& sums) override { return spell(sums.front()); }
  std::string opening(uint32_t /*prompt_tokens*/) override { return ""; }
  std::string keep_alive() override { return data_event(spell({}).take()); }
  std::string failure(const ApiError& error) override { return data_event(error.json()); }

  std::string event(const ReplyEvent& event) override {
    const bool has_news = !event.delta.empty() || !event.samples.empty() || event.end;
    return has_news ? data_event(spell(event).take()) : "";
  }

 private:
  LazyText spell(const ReplyEvent& event) const {
    Json reply = {{"index", 0}, {"content", event.delta.content}, {"stop", event.end.has_value()}};
    if (event.end) {
      reply.update({{"model", model_.name},
                    {"stop_type", stop_type(*event.end)},
                    {"stopping_word", event.end->stop_string.value_or("")},
                    {"truncated", event.end->filled_context},
                    {"tokens_evaluated", event.usage->prompt_tokens},
                    {"tokens_predicted", event.usage->generated_tokens},
                    {"tokens_cached", event.usage->cached_tokens},
                    {"timings", timings_of(*event.usage)}});
    }
    return with_logprobs(reply, "completion_probabilities", event.samples, model_.tokenizer);
  }

  const ServedModel& model_;
  std::string id_ = random_id("cmpl-");
};

ReplyRequest read_native_fields(const Fields& fields, const ServedModel& model,
                                const MemoryMeter& meter) {
  ReplyRequest request = read_common_fields(fields, model, meter);
  read_logprobs(fields, request.generation);
  constrain(read_response_format(fields, meter), model, meter, request);
  for (const char* name : {"n", "n_cmpl"}) {
    if (fields.integer(name, 1, INT32_MAX) > 1) {
      refuse_unsupported(fields, name, "several choices outside OpenAI's routes");
    }
  }
  request.format = std::make_unique<NativeFormat>(model);
  return request;
}

}  // namespace

ReplyRequest read_native_completion_request(std::string body, const ServedModel& model,
                                            const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  ReplyRequest request = read_native_fields(fields, model, meter);
  request.prompt_field = "prompt";
  const std::vector<const Json*> prompts = items_of_batch(fields, "prompt");
  if (prompts.size() > 1) refuse_unsupported(fields, "prompt", "a batch outside OpenAI's routes");
  request.generation.prompt = read_prompt(fields, *prompts[0], model.tokenizer, meter);
  return request;
}

ReplyRequest read_infill_request(std::string body, const ServedModel& model,
                                 const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  ReplyRequest request = read_native_fields(fields, model, meter);
  Gap gap = {.before = fields.required_text("input_prefix"),
             .after = fields.required_text("input_suffix"),
             .start = fields.text("prompt").value_or("")};
  for (const Fields& file : fields.objects("input_extra")) {
    gap.context.push_back({file.text("filename").value_or("file"), file.required_text("text")});
  }
  request.prompt_field = "input_prefix";
  request.generation.prompt = gap_prompt(gap, model.tokenizer, meter, fields, request.prompt_field);
  return request;
}

}  // namespace shoal::gateway
