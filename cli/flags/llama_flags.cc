#include "cli/flags/llama_flags.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/flags/llama_options.h"
#include "cli/terminal/logging.h"

namespace shoal::cli {
namespace {

using Kind = Flags::Kind;
using Variable = Flags::Variable;
using Variables = std::vector<Variable>;

constexpr std::string_view kPrefix = "LLAMA_ARG_";

// The keys' variables and LLAMA_ARG_OFFLINE are not here, since more commands read them.
Variables variables_of_our_flags() {
  return {
      {"LLAMA_ARG_MODEL", "--model", "--hf-repo"},
      {"LLAMA_ARG_HF_REPO", "--hf-repo", "--model"},
      {"LLAMA_ARG_HF_FILE", "--hf-file", "--model"},
      {"LLAMA_ARG_ALIAS", "--alias"},
      {"LLAMA_ARG_MODELS_DIR", "--models-dir"},
      {"LLAMA_ARG_MODELS_MAX", "--models-max"},
      {"LLAMA_ARG_NO_MODELS_AUTOLOAD", "--no-models-autoload"},
      {"LLAMA_ARG_MODELS_AUTOLOAD", "--models-autoload"},
      {"LLAMA_ARG_POOLING", "--pooling"},

      {"LLAMA_ARG_HOST", "--host"},
      {"LLAMA_ARG_PORT", "--port"},
      {"LLAMA_ARG_CORS_ORIGINS", "--cors-origins"},
      {"LLAMA_ARG_SSL_CERT_FILE", "--ssl-cert-file"},
      {"LLAMA_ARG_SSL_KEY_FILE", "--ssl-key-file"},
      {"LLAMA_ARG_TIMEOUT", "--timeout"},
      {"LLAMA_ARG_NO_UI", "--no-ui"},
      {"LLAMA_ARG_NO_WEBUI", "--no-ui"},
      {"LLAMA_ARG_UI", "--ui"},
      {"LLAMA_ARG_WEBUI", "--ui"},

      {"LLAMA_ARG_RPC", "--workers", "--node"},
      {"LLAMA_ARG_DEVICE", "--device"},
      {"LLAMA_ARG_THREADS", "--threads"},
      {"LLAMA_ARG_CTX_SIZE", "--ctx-size"},
      {"LLAMA_ARG_N_PARALLEL", "--parallel"},
      {"LLAMA_ARG_BATCH", "--batch-size"},
      {"LLAMA_ARG_UBATCH", "--ubatch-size"},
      {"LLAMA_ARG_CACHE_TYPE_K", "--cache-type-k"},
      {"LLAMA_ARG_CACHE_TYPE_V", "--cache-type-v"},
      {"LLAMA_ARG_CTX_CHECKPOINTS", "--ctx-checkpoints"},
      {"LLAMA_ARG_CACHE_RAM", "--cache-ram"},
      {"LLAMA_ARG_ROPE_SCALING_TYPE", "--rope-scaling"},
      {"LLAMA_ARG_ROPE_SCALE", "--rope-scale"},
      {"LLAMA_ARG_ROPE_FREQ_BASE", "--rope-freq-base"},
      {"LLAMA_ARG_ROPE_FREQ_SCALE", "--rope-freq-scale"},
      {"LLAMA_ARG_YARN_ORIG_CTX", "--yarn-orig-ctx"},
      {"LLAMA_ARG_YARN_EXT_FACTOR", "--yarn-ext-factor"},
      {"LLAMA_ARG_YARN_ATTN_FACTOR", "--yarn-attn-factor"},
      {"LLAMA_ARG_YARN_BETA_SLOW", "--yarn-beta-slow"},
      {"LLAMA_ARG_YARN_BETA_FAST", "--yarn-beta-fast"},
      {"LLAMA_ARG_N_GPU_LAYERS", "--n-gpu-layers"},
      {"LLAMA_ARG_N_CPU_MOE", "--n-cpu-moe"},
      {"LLAMA_ARG_CPU_MOE", "--cpu-moe"},
      {"LLAMA_ARG_OVERRIDE_TENSOR", "--override-tensor"},

      {"LLAMA_ARG_SPEC_TYPE", "--spec-type"},
      {"LLAMA_ARG_SPEC_DRAFT_MODEL", "--spec-draft-model", "--spec-draft-hf"},
      {"LLAMA_ARG_SPEC_DRAFT_HF_REPO", "--spec-draft-hf", "--spec-draft-model"},
      {"LLAMA_ARG_SPEC_DRAFT_N_MAX", "--spec-draft-n-max"},
      {"LLAMA_ARG_SPEC_DRAFT_N_MIN", "--spec-draft-n-min"},
      {"LLAMA_ARG_SPEC_DRAFT_P_MIN", "--spec-draft-p-min"},
      {"LLAMA_ARG_DRAFT_MAX", "--draft-max"},
      {"LLAMA_ARG_DRAFT_MIN", "--draft-min"},

      {"LLAMA_ARG_N_PREDICT", "--n-predict"},
      {"LLAMA_ARG_CACHE_PROMPT", "--cache-prompt"},
      {"LLAMA_ARG_NO_CACHE_PROMPT", "--no-cache-prompt"},
      {"LLAMA_ARG_TEMPERATURE", "--temp"},
      {"LLAMA_ARG_TOP_K", "--top-k"},
      {"LLAMA_ARG_TOP_P", "--top-p"},
      {"LLAMA_ARG_MIN_P", "--min-p"},
      {"LLAMA_ARG_REPEAT_PENALTY", "--repeat-penalty"},
      {"LLAMA_ARG_PRESENCE_PENALTY", "--presence-penalty"},
      {"LLAMA_ARG_FREQUENCY_PENALTY", "--frequency-penalty"},

      {"LLAMA_ARG_CHAT_TEMPLATE", "--chat-template", "--chat-template-file"},
      {"LLAMA_ARG_CHAT_TEMPLATE_FILE", "--chat-template-file", "--chat-template"},
      {"LLAMA_ARG_CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"},
      {"LLAMA_ARG_THINK", "--reasoning-format"},
      {"LLAMA_ARG_REASONING", "--reasoning"},
      {"LLAMA_ARG_REASONING_EFFORT", "--reasoning-effort"},
      {"LLAMA_ARG_THINK_BUDGET", "--reasoning-budget"},
      {"LLAMA_ARG_NO_PREFILL_ASSISTANT", "--no-prefill-assistant", "--prefill-assistant"},
      {"LLAMA_ARG_PREFILL_ASSISTANT", "--prefill-assistant"},

      {"LLAMA_ARG_LOG_FILE", "--log-file"},
      {"LLAMA_ARG_LOG_VERBOSITY", "--log-verbosity"},
      {"LLAMA_ARG_NO_LOG_JSONL", "--no-log-jsonl"},
      {"LLAMA_ARG_LOG_JSONL", "--log-jsonl"},
  };
}

Variables variables_of(const std::vector<LlamaTopic>& topics) {
  Variables variables;
  for (const LlamaTopic& topic : topics) {
    for (const LlamaOption& option : topic.options) {
      if (option.variable.empty()) continue;
      if (!option.negations.empty()) {
        variables.push_back({concat(kPrefix, "NO_", option.variable.substr(kPrefix.size())),
                             split_list(option.negations).front()});
      }
      variables.push_back({option.variable, split_list(option.names).front()});
    }
  }
  return variables;
}

void borrow(Flags& flags, const Variables& variables) {
  for (Variable variable : variables) {
    // They describe a server on this machine, which a client of a running one does not start.
    variable.unless += ",--url";
    flags.borrow(std::move(variable));
  }
}

void declare(Flags& flags, const std::vector<LlamaTopic>& topics) {
  for (const LlamaTopic& topic : topics) {
    for (const LlamaOption& option : topic.options) {
      if (flags.has(split_list(option.names).front())) continue;
      const auto check = [is_harmless = option.is_harmless,
                          reason = topic.reason](const std::string& value) {
        if (!is_harmless(value)) fail("not supported: ", reason);
      };
      flags.add({.kind = option.kind,
                 .names = option.names,
                 .negations = option.negations,
                 .set = check,
                 .idle_because = topic.reason,
                 .hidden = true});
    }
  }
}

// A switch that, if it is on, stands for `flag` with `value`.
void declare_shorthand(Flags& flags, std::string names, const std::string& flag,
                       const std::string& value) {
  flags.add({.kind = Kind::kSwitch,
             .names = std::move(names),
             .help = concat(flag, " ", value),
             .set = [&flags, flag, value](const std::string& text) {
               if (parse_switch(text)) flags.set(flag, value);
             }});
}

void declare_log_flags(Flags& flags) {
  declare_shorthand(flags, "-v,--verbose,--log-verbose", "--log-level", "debug");
  declare_shorthand(flags, "--log-disable", "--log-level", "error");
  flags.add({.names = "-lv,--verbosity,--log-verbosity",
             .value_name = "N",
             .help = "--log-level: 1 is error, 2 warning, 3 info, and more is debug",
             .set = [&flags](const std::string& text) {
               constexpr const char* kLevels[] = {"error", "warning", "info", "debug"};
               const int64_t verbosity = parse_integer(text, INT32_MIN, INT32_MAX);
               flags.set("--log-level", kLevels[std::clamp<int64_t>(verbosity, 1, 4) - 1]);
             }});
  flags.add({.kind = Kind::kSwitch,
             .names = "--log-jsonl",
             .negations = "--no-log-jsonl",
             .help = "--log-format json, or text",
             .set = [&flags](const std::string& text) {
               flags.set("--log-format", parse_switch(text) ? "json" : "text");
             }});
  flags.add({.names = "--log-file",
             .value_name = "FILE",
             .help = "Append this process's log to a file too",
             .set = [](const std::string& text) { log_also_to(parse_path(text)); }});
}

// The options that work, and that Shoal has under another name.
void declare_other_spellings(Flags& flags) {
  flags.group("From llama.cpp");
  flags.add({.kind = Kind::kSwitch,
             .names = "--cache-prompt",
             .help = "Undo --no-cache-prompt",
             .set =
                 [&flags](const std::string& text) {
                   if (flags.has("--no-cache-prompt"))
                     flags.set("--no-cache-prompt", negate_switch(text));
                 },
             .hidden = !flags.has("--no-cache-prompt")});
  declare_shorthand(flags, "--spec-default", "--spec-type", "auto");
  flags.add({.names = "--spec-ngram-mod-n-match,--spec-ngram-simple-size-n,"
                      "--spec-ngram-map-k-size-n,--spec-ngram-map-k4v-size-n",
             .value_name = "N",
             .help = "--spec-ngram-size-n",
             .set = [&flags](const std::string& text) { flags.set("--spec-ngram-size-n", text); }});
  declare_log_flags(flags);
}

// Such a variable is from another release of llama.cpp, or misspelt, and its owner relies on it.
void notice_unknown_variables(Flags& flags) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    const bool has_value = text.size() > name.size() + 1;
    if (name.starts_with(kPrefix) && has_value && !flags.borrows(name)) {
      flags.notice(concat(name, " has no effect: it is not a variable that Shoal knows"));
    }
  }
}

}  // namespace

void borrow_llama_variables(Flags& flags) { borrow(flags, variables_of_our_flags()); }

void accept_llama_flags(Flags& flags) {
  declare_other_spellings(flags);
  borrow_llama_variables(flags);
  const std::vector<LlamaTopic> topics = llama_model_topics();
  declare(flags, topics);
  borrow(flags, variables_of(topics));
  declare(flags, llama_server_topics());
  flags.epilogue(
      "llama-server's LLAMA_ARG_ variables are read after those. Each of its other options says "
      "why\n"
      "it has no effect here, or why it is refused: see docs/from-llama-cpp.md.\n");
}

void accept_llama_server_flags(Flags& flags) {
  accept_llama_flags(flags);
  borrow(flags, variables_of(llama_server_topics()));
  notice_unknown_variables(flags);
}

void declare_cache_type(Flags& flags, std::string names, CacheType& target, std::string help) {
  const auto set = [&flags, &target](const std::string& type) {
    // Ours in CacheType's order, and then llama.cpp's others.
    const std::vector<std::string> known = {"f16",  "f32",  "q8_0", "q4_0",   "bf16",
                                            "q5_1", "q5_0", "q4_1", "iq4_nl", "f8_e4m3"};
    const size_t place = parse_choice(type, known);
    const bool ours = place <= static_cast<size_t>(CacheType::kQ4_0);
    target = ours ? static_cast<CacheType>(place) : CacheType::kF16;
    if (!ours) flags.notice(concat("there is no ", type, " KV cache; it is held as f16"));
  };
  flags.add({.names = std::move(names),
             .value_name = "f16|f32|q8_0|q4_0",
             .help = std::move(help),
             .default_text = "f16",
             .set = set});
}

}  // namespace shoal::cli
