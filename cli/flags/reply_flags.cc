#include "cli/flags/reply_flags.h"

#include <nlohmann/json.hpp>

#include "cli/flags/text_file.h"
#include "cli/flags/vocabulary_check.h"
#include "coordinator/gateway/api/common_fields.h"
#include "engine/model/layout.h"
#include "proto/transport/log.h"

namespace shoal::cli {

namespace {

// llama.cpp has templates built in under many names, but a model's file holds the right one.
std::string parse_template(const std::string& text) {
  if (text == "chatml") return std::string(kChatMlTemplate);
  if (text.find("{{") != std::string::npos || text.find("{%") != std::string::npos) return text;
  fail(
      "expected Jinja or chatml, the only template that is built in; leave the flag out to use "
      "the model's own, or give a file with --chat-template-file");
}

// Blank lines that an editor leaves after the last statement would end every prompt.
std::string read_template_file(const std::filesystem::path& path) {
  const std::string source = read_text_file(path, "the chat template");
  const std::string trimmed = source.substr(0, source.find_last_not_of(kWhiteSpace) + 1);
  return trimmed.ends_with("%}") || trimmed.ends_with("#}") ? trimmed : source;
}

}  // namespace

void ReplyFlags::declare_request_flags(Flags& flags) {
  flags.group("Chat, where a request does not say");
  flags.add({.kind = Flags::Kind::kRepeated,
             .names = "--chat-template-kwargs",
             .value_name = "JSON",
             .help = "Variables for the template",
             .set = [this](const std::string& text) {
               gateway::Json all =
                   chat_.template_kwargs ? *chat_.template_kwargs : gateway::Json::object();
               all.update(*gateway::parse_template_kwargs(text));
               chat_.template_kwargs = std::make_shared<const gateway::Json>(std::move(all));
             }});
  flags.choice<std::optional<bool>>("-rea,--reasoning", chat_.think,
                                    {{"on", true}, {"off", false}, {"auto", std::nullopt}},
                                    "Whether the model thinks first");
  std::vector<std::pair<std::string, std::optional<Effort>>> efforts = {{"default", std::nullopt}};
  for (const std::string_view name : kEffortNames) efforts.emplace_back(name, effort_named(name));
  flags.choice("--reasoning-effort", chat_.effort, std::move(efforts),
               "How hard the model thinks: the nearest level that its template takes");
  flags.add({.names = "--reasoning-budget",
             .value_name = "N",
             .help = "End the thinking after this many tokens; -1 for no limit",
             .set = [this](const std::string& text) {
               const int64_t tokens = parse_integer(text, -1, INT32_MAX);
               if (tokens >= 0) chat_.thinking_budget = tokens;
             }});
  flags.add({.names = "-n,--n-predict,--predict",
             .value_name = "N",
             .help = "The most tokens in a reply (default: until the context is full)",
             .set = [this](const std::string& text) {
               const int64_t tokens = parse_integer(text, -2, UINT32_MAX);
               max_tokens_ = tokens >= 0 ? std::optional<uint32_t>(tokens) : std::nullopt;
             }});
  flags.toggle("--no-cache-prompt", no_cache_prompt_,
               "Neither reuse nor keep what a prompt computes");
  sampling_.declare(flags);
}

void ReplyFlags::declare_template_flags(Flags& flags) {
  using gateway::ReasoningPlace;
  flags.group("Template");
  flags.value("--chat-template-file", "FILE", template_file_,
              "A Jinja chat template to use in place of the model's");
  flags.add({.names = "--chat-template",
             .value_name = "JINJA",
             .help = "The same as text, or the name chatml",
             .set = [this](const std::string& text) { template_text_ = parse_template(text); }});
  flags.choice<ReasoningPlace>(
      "--reasoning-format", chat_.reasoning_place,
      {std::begin(gateway::kReasoningFormats), std::end(gateway::kReasoningFormats)},
      "Put thinking in reasoning_content, in both, or in the content");
  flags.toggle("--strict-tools", chat_.strict_tools,
               "Hold every tool call to its schema, as if each tool said strict");
  flags.add(
      {.kind = Flags::Kind::kSwitch,
       .names = "--prefill-assistant",
       .negations = "--no-prefill-assistant",
       .help = "Whether a last message from the assistant is continued, and not answered",
       .default_text = "on",
       .set = [this](const std::string& text) { chat_.continues_assistant = parse_switch(text); }});
}

std::string ReplyFlags::request_fields() const {
  gateway::Json fields = gateway::Json::object();
  sampling_.add_fields(fields);
  if (chat_.template_kwargs) fields["chat_template_kwargs"] = *chat_.template_kwargs;
  if (chat_.think) fields["chat_template_kwargs"]["enable_thinking"] = *chat_.think;
  if (chat_.effort) fields["reasoning_effort"] = name_of(*chat_.effort);
  if (chat_.thinking_budget) fields["thinking_budget"] = *chat_.thinking_budget;
  if (max_tokens_) fields["max_tokens"] = *max_tokens_;
  if (no_cache_prompt_) fields["cache_prompt"] = false;
  return gateway::serialize(fields);
}

std::unique_ptr<const gateway::ServedModel> ReplyFlags::describe(const gguf::File& file,
                                                                 std::string name) const {
  // First, for a file of another kind is better refused for its architecture than its tokenizer.
  const ModelConfig config = read_layout(file).config;
  const gguf::Metadata& metadata = file.metadata();
  if (template_text_ && !template_file_.empty()) {
    fail("two chat templates: give only one of --chat-template and --chat-template-file");
  }
  const std::optional<std::string> given =
      template_file_.empty() ? template_text_ : read_template_file(template_file_);
  auto model = std::make_unique<gateway::ServedModel>(
      std::move(name), metadata, given ? TemplateSources{*given} : chat_template_sources(metadata));
  if (const std::string& fault = model->chat_template.tool_use_fault(); !fault.empty()) {
    log_warning("tokenizer.chat_template.tool_use is left unused: ", fault);
  }
  check_vocabulary(model->tokenizer, config.vocabulary);
  model->summary = config.summary;
  model->summary_width = config.summary_width();
  sampling_.apply(model->sampling);
  model->seed = sampling_.seed();
  model->cache_prompt = !no_cache_prompt_;
  model->chat = chat_;
  if (max_tokens_) model->max_tokens = *max_tokens_;
  return model;
}

}  // namespace shoal::cli
