#include "coordinator/gateway/api/common_fields.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "coordinator/gateway/api/absent_features.h"
#include "coordinator/gateway/api/api_error.h"
#include "coordinator/gateway/api/sampling_fields.h"
#include "coordinator/gateway/api/summary_request.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 65'536;
constexpr int64_t kMaxTopLogprobs = 100;
constexpr size_t kMaxCopiedTokens = 1'000'000;

uint32_t read_max_tokens(const Fields& fields, const ServedModel& model) {
  for (const char* name :
       {"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"}) {
    const auto most = fields.integer(name, -1, INT64_MAX);
    if (most >= 0) return static_cast<uint32_t>(std::min<int64_t>(*most, UINT32_MAX));
  }
  return model.max_tokens;
}

std::vector<std::string> read_stop(const Fields& fields) {
  const char* name = fields.find("stop_sequences") != nullptr ? "stop_sequences" : "stop";
  const Json* stop = fields.find(name);
  if (stop == nullptr) return {};
  // Each choice builds a table of nine times their size, on the thread that feeds all streams.
  size_t bytes = 0;
  for (const Json& item : *stop) {
    if (item.is_string()) bytes += item.get_ref<const std::string&>().size();
  }
  if (bytes > kMaxStopBytes) fields.refuse(name, concat("has more than ", kMaxStopBytes, " bytes"));
  if (stop->is_string()) return {stop->get<std::string>()};
  if (!stop->is_array() || stop->size() > kMaxStopStrings ||
      !std::all_of(stop->begin(), stop->end(), [](const Json& item) { return item.is_string(); })) {
    fields.expected(name, concat("a string or an array of up to ", kMaxStopStrings, " strings"));
  }
  return stop->get<std::vector<std::string>>();
}

LineLimits read_line_limits(const Fields& fields) {
  const double milliseconds = fields.real("t_max_predict_ms").value_or(0);
  return {static_cast<uint32_t>(fields.integer("n_indent", 0, INT32_MAX).value_or(0)),
          milliseconds > 0 ? std::optional(milliseconds / 1000) : std::nullopt};
}

// Each choice may have to compute the prompt anew, and may echo it.
void require_few_copies(const ReplyRequest& request) {
  if (request.choices == 1) return;
  if (request.choices_of_prompt() * request.prompt_tokens() <= kMaxCopiedTokens) return;
  if (request.choices_of_prompt() == 1) {
    Fields(nullptr).refuse("prompt", concat("is a batch of over ", kMaxCopiedTokens, " tokens"));
  }
  Fields(nullptr).refuse(
      "n", concat("times the prompt's length must be at most ", kMaxCopiedTokens, " tokens"));
}

}  // namespace

ReplyRequest read_common_fields(const Fields& fields, const ServedModel& model,
                                const MemoryMeter& meter) {
  require_purpose(model, Summary::kNone);
  refuse_absent_features(fields);
  ReplyRequest request;
  read_sampling(fields, model, meter, request.generation);
  request.generation.max_tokens = read_max_tokens(fields, model);
  request.parsing.stop = read_stop(fields);
  request.parsing.keeps_stop = fields.boolean("include_stop_str_in_output") == true;
  request.parsing.shows_control_tokens = fields.boolean("skip_special_tokens") == false;
  request.line_limits = read_line_limits(fields);
  request.stream = fields.boolean("stream").value_or(false);
  // A salt asks that no other salt's requests learn of this one, which sharing nothing ensures.
  request.cache_prompt = fields.boolean("cache_prompt").value_or(model.cache_prompt) &&
                         fields.find("cache_salt") == nullptr;
  return request;
}

void read_logprobs(const Fields& fields, GenerationRequest& request) {
  const Json* logprobs = fields.find("logprobs");
  const bool is_count = logprobs != nullptr && logprobs->is_number();
  auto count = fields.integer(is_count ? "logprobs" : "top_logprobs", 0, kMaxTopLogprobs);
  request.logprobs = is_count || fields.boolean("logprobs").value_or(false);
  if (count > 0 && !request.logprobs) fields.refuse("top_logprobs", "needs 'logprobs' to be true");
  if (const auto probs = fields.integer("n_probs", 0, kMaxTopLogprobs); probs > 0) {
    request.logprobs = true;
    count = count.value_or(*probs);
  }
  request.top_logprobs = static_cast<uint32_t>(count.value_or(0));
}

void require_room(const ReplyRequest& request, uint32_t context_tokens) {
  const size_t tokens = request.generation.prompt.size();
  if (tokens == 0 || std::ranges::any_of(request.batch, std::ranges::empty)) {
    throw ApiError{
        .message = "the prompt is empty", .param = request.prompt_field, .code = "invalid_value"};
  }
  if (tokens < context_tokens) return require_few_copies(request);
  // Agents match these words to know that they should compact the conversation. A prompt that
  // just fills the context leaves no room for a reply.
  throw ApiError{.message = concat("prompt is too long: ", tokens, " tokens > ",
                                   std::min<size_t>(context_tokens, tokens - 1),
                                   " maximum; the request exceeds the available context size "
                                   "(context_length_exceeded)"),
                 .param = request.prompt_field,
                 .code = "context_length_exceeded"};
}

void refuse_unsupported(const Fields& fields, const std::string& name, std::string_view what) {
  fields.refuse(name, concat("asks for ", what, ", which Shoal does not support"),
                "unsupported_value");
}

void refuse_if_given(const Fields& fields, const std::string& name, std::string_view what) {
  const Json* value = fields.find(name);
  if (value == nullptr || *value == Json("") || *value == Json(false)) return;
  if (!value->is_structured() || !value->empty()) refuse_unsupported(fields, name, what);
}

std::shared_ptr<const Json> parse_template_kwargs(std::string text) {
  try {
    auto kwargs = std::make_shared<const Json>(parse_body(std::move(text)));
    Fields(kwargs.get()).boolean("enable_thinking");
    return kwargs;
  } catch (const ApiError& error) {
    fail(R"(expected a JSON object such as {"enable_thinking": false} ()", error.message, ")");
  }
}

}  // namespace shoal::gateway
