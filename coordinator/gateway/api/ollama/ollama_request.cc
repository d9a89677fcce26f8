// Ollama's requests to chat, to generate and to embed.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <list>
#include <system_error>
#include <utility>

#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/chat_fields.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/content.h"
#include "coordinator/gateway/api/ollama/ollama_format.h"
#include "coordinator/gateway/api/text_prompts.h"

namespace shoal::gateway {
namespace {

// As Go writes a duration, such as 1h30m. Nothing if it is none.
std::optional<double> seconds_in(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"", 1}};
  std::optional<double> sum;
  while (!text.empty()) {
    double count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || !std::isfinite(count)) return std::nullopt;
    text.remove_prefix(end - text.data());
    const auto* unit = std::ranges::find_if(
        kUnits, [&](const auto& each) { return text.starts_with(each.first); });
    text.remove_prefix(unit->first.size());
    sum = sum.value_or(0) + (sum.value_or(0) < 0 ? -count : count) * unit->second;
  }
  return sum;
}

KeepFor read_keep_alive(const Fields& fields) {
  constexpr double kAsGoodAsForEver = 1e9;
  const Json* given = fields.find("keep_alive");
  if (given == nullptr) return std::nullopt;
  const std::optional<double> seconds =
      given->is_string() ? seconds_in(given->get<std::string>()) : fields.real("keep_alive");
  if (!seconds) fields.expected("keep_alive", "seconds, or a duration such as 5m");
  if (!(*seconds >= 0 && *seconds < kAsGoodAsForEver)) return Clock::duration::max();
  return std::chrono::nanoseconds(nanoseconds_in(*seconds));
}

std::string name_in(const Fields& fields, const ServedModel& model) {
  constexpr size_t kLongestName = 256;  // since every line of a stream repeats it
  const std::string name = fields.text("model").value_or("");
  return name.empty() || name.size() > kLongestName ? model.name : name;
}

ReplyRequest mere_visit(OllamaRoute route, const Fields& fields, const ServedModel& model) {
  const KeepFor keep_for = read_keep_alive(fields);
  const char* reason = keep_for == Clock::duration() ? "unload" : "load";
  return {.keep_for = keep_for,
          .mere_answer = ollama_mere_answer(route, name_in(fields, model), reason)};
}

// Its options have the names that other APIs give those fields, but for the limit. Those that say
// how to load a model, such as `num_ctx`, are for the server's flags to say.
ReplyRequest read_options(OllamaRoute route, const Fields& fields, const ServedModel& model,
                          const MemoryMeter& meter) {
  const Fields options = fields.object("options");
  ReplyRequest request = read_common_fields(options, model, meter);
  if (const auto most = options.integer("num_predict", -2, INT32_MAX); most > 0) {
    request.generation.max_tokens = static_cast<uint32_t>(*most);
  }
  read_logprobs(fields, request.generation);
  request.stream = fields.boolean("stream") != false;
  request.keep_for = read_keep_alive(fields);
  request.format = make_ollama_format(route, model, name_in(fields, model));
  return request;
}

std::optional<OutputFormat> read_format(const Fields& fields) {
  const Json* format = fields.find("format");
  if (format == nullptr || *format == Json("")) return std::nullopt;
  if (*format == Json("json")) return OutputFormat{.field = "format"};
  if (!format->is_object()) fields.expected("format", R"("json" or a JSON schema)");
  return OutputFormat{.schema = *format, .field = "format"};
}

ChatRequest empty_chat(const Fields& fields) {
  ChatRequest chat{.format = read_format(fields)};
  const Json* think = fields.find("think");
  if (think == nullptr || !think->is_string()) {
    chat.think = fields.boolean("think");
  } else {
    chat.think = true;
    chat.effort = effort_named(think->get<std::string>());
  }
  return chat;
}

// A result names at most its tool, so each is given the id of the first such call that has none.
class MessageReader {
 public:
  explicit MessageReader(ChatRequest& chat) : chat_(chat) {}

  void read(const Fields& message) {
    const std::string role = message.required_text("role");
    std::string content = message.text("content").value_or("");
    if (const Json* images = message.find("images"); images != nullptr && !images->empty()) {
      append_part(left_out("image"), "\n", content);
    }
    if (role == "tool") return chat_.add_tool_result(take_call(message), std::move(content));
    chat_.add_message(role, std::move(content));
    if (role != "assistant") return;
    if (const auto thinking = message.text("thinking"))
      chat_.messages.back()["reasoning_content"] = *thinking;
    unanswered_.clear();
    for (const Fields& call : message.objects("tool_calls")) {
      const Fields function = call.object("function");
      const Json* arguments = function.find("arguments");
      const Call& added = unanswered_.emplace_back(Call{
          call.text("id").value_or(concat("call_", ++calls_)), function.required_text("name")});
      chat_.add_call(added.id, added.name, arguments != nullptr ? *arguments : Json::object());
    }
  }

 private:
  struct Call {
    std::string id, name;
  };

  std::string take_call(const Fields& result) {
    // Results come nearly in order, and a search of all would take quadratic time.
    constexpr size_t kFarthest = 64;
    if (const auto id = result.text("tool_call_id")) return *id;
    if (unanswered_.empty()) return concat("call_", ++calls_);
    const auto end = std::ranges::next(unanswered_.begin(), kFarthest, unanswered_.end());
    auto call = std::ranges::find(unanswered_.begin(), end, result.text("tool_name").value_or(""),
                                  &Call::name);
    if (call == end) call = unanswered_.begin();
    std::string id = std::move(call->id);
    unanswered_.erase(call);
    return id;
  }

  ChatRequest& chat_;
  std::list<Call> unanswered_;
  size_t calls_ = 0;
};

}  // namespace

ReplyRequest read_ollama_chat(std::string body, const ServedModel& model,
                              const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  const std::vector<Fields> messages = fields.objects("messages");
  if (messages.empty()) return mere_visit(OllamaRoute::kChat, fields, model);
  ReplyRequest request = read_options(OllamaRoute::kChat, fields, model, meter);
  ChatRequest chat = empty_chat(fields);
  read_tools(fields, chat);
  if (chat.tools.empty()) refuse_if_given(messages.back(), "images", "image input");
  MessageReader reader(chat);
  for (const Fields& message : messages) reader.read(message);
  prepare_chat(chat, model, meter, request);
  return request;
}

ReplyRequest read_ollama_generate(std::string body, const ServedModel& model,
                                  const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  std::string prompt = fields.text("prompt").value_or("");
  std::string suffix = fields.text("suffix").value_or("");
  if (prompt.empty() && suffix.empty()) return mere_visit(OllamaRoute::kGenerate, fields, model);
  refuse_if_given(fields, "images", "image input");
  refuse_if_given(fields, "template", "a template of the request's own");
  refuse_if_given(fields, "context", "an earlier answer's tokens in place of /api/chat's messages");
  ReplyRequest request = read_options(OllamaRoute::kGenerate, fields, model, meter);
  ChatRequest chat = empty_chat(fields);
  chat.messages_field = request.prompt_field = "prompt";
  if (suffix.empty() && fields.boolean("raw") != true) {
    if (std::string system = fields.text("system").value_or(""); !system.empty()) {
      chat.add_message("system", std::move(system));
    }
    chat.add_message("user", std::move(prompt));
    prepare_chat(chat, model, meter, request);
    return request;
  }
  constrain(chat.format, model, meter, request);
  request.generation.prompt =
      suffix.empty() ? read_prompt(fields, prompt, model.tokenizer, meter)
                     : gap_prompt({.before = std::move(prompt), .after = std::move(suffix)},
                                  model.tokenizer, meter, fields, "suffix");
  return request;
}

SummaryRequest read_ollama_embed(std::string body, const ServedModel& model,
                                 const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  require_purpose(model, Summary::kMean);
  // With nothing to embed, it only loads the model.
  const Json* input = fields.find("input");
  const bool has_input = input != nullptr && *input != Json("") && *input != Json::array();
  SummaryRequest request = has_input ? read_texts(fields, "input", model, meter) : SummaryRequest{};
  request.may_be_cut = fields.boolean("truncate") == true;
  request.keep_for = read_keep_alive(fields);
  request.spell = [name = name_in(fields, model),
                   shape = EmbeddingShape::read(fields, model)](const Summaries& summaries) {
    const Json head = {{"model", name},
                       {"total_duration", nanoseconds_in(summaries.seconds)},
                       {"prompt_eval_count", summaries.tokens}};
    LazyText text(open_at(head, "embeddings") + "[");
    text.add_each(summaries.rows.size(), [shape, &summaries](size_t index) {
      return (index == 0 ? "" : ",") + shape.json_of(summaries.rows[index]);
    });
    text.add("]}");
    return text;
  };
  return request;
}

SummaryRequest read_ollama_embeddings(std::string body, const ServedModel& model,
                                      const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  fields.required_text("prompt");
  SummaryRequest request = read_texts(fields, "prompt", model, meter);
  request.keep_for = read_keep_alive(fields);
  request.spell = [shape = EmbeddingShape{model.summary_width, /*is_normalised=*/false}](
                      const Summaries& summaries) {
    return LazyText(R"({"embedding":)" + shape.json_of(summaries.rows[0]) + "}");
  };
  return request;
}

}  // namespace shoal::gateway
