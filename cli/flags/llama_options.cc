// An option that bears only on speed, memory or the log is harmless at any value. So is one that
// only tunes a feature, since the option that turns the feature on is refused.
#include "cli/flags/llama_options.h"

#include <algorithm>
#include <utility>

#include "engine/base/lower_case.h"

namespace shoal::cli {
namespace {

using Kind = Flags::Kind;
using Test = decltype(LlamaOption::is_harmless);

bool any(const std::string& /*value*/) { return true; }
bool if_on(const std::string& value) { return parse_switch(value); }
bool if_off(const std::string& value) { return !parse_switch(value); }
bool never(const std::string& /*value*/) { return false; }
bool if_empty(const std::string& value) { return value.empty(); }
bool if_zero(const std::string& value) { return parse_real(value) == 0; }
bool if_one_or_more(const std::string& value) { return parse_real(value) >= 1; }
bool if_zero_or_less(const std::string& value) { return parse_real(value) <= 0; }
bool if_negative(const std::string& value) { return parse_real(value) < 0; }
bool if_root(const std::string& value) { return value.empty() || value == "/"; }
bool if_star(const std::string& value) { return value == "*"; }

bool if_get_and_post(const std::string& value) {
  const std::vector<std::string> methods = split_list(lower_case(value));
  return if_star(value) ||
         (std::ranges::count(methods, "get") > 0 && std::ranges::count(methods, "post") > 0);
}

// The samplers that Shoal lacks are refused unless they are off, so they may stand anywhere.
bool if_our_sampler_letters(const std::string& value) {
  std::string letters = value;
  std::erase_if(letters,
                [](char letter) { return std::string("dsyx").find(letter) != std::string::npos; });
  return letters == "ekpmt";
}

bool if_our_sampler_names(const std::string& value) {
  std::string list = lower_case(value);
  std::ranges::replace(list, ';', ',');
  std::erase_if(list, [](char letter) { return letter == '-' || letter == '_'; });
  std::vector<std::string> names = split_list(list);
  for (const char* absent : {"dry", "topnsigma", "typp", "typ", "xtc"}) std::erase(names, absent);
  std::ranges::replace(names, std::string("temp"), std::string("temperature"));
  return names == split_list("penalties,topk,topp,minp,temperature");
}

LlamaOption valued(Test harmless, std::string names, std::string variable = "") {
  return {Kind::kValue, std::move(names), "", std::move(variable), harmless};
}

LlamaOption maybe_valued(std::string names, std::string variable) {
  return {Kind::kOptionalValue, std::move(names), "", std::move(variable), any};
}

LlamaOption on_off(Test harmless, std::string names, std::string negations,
                   std::string variable = "") {
  return {Kind::kSwitch, std::move(names), std::move(negations), std::move(variable), harmless};
}

LlamaOption on(Test harmless, std::string names, std::string variable = "") {
  return on_off(harmless, std::move(names), "", std::move(variable));
}

std::vector<LlamaTopic> processor_and_memory_topics() {
  return {
      {"prompts use the threads of -t", {valued(any, "-tb,--threads-batch")}},
      {"threads run where the system puts them; see --pin, taskset and numactl",
       {valued(any, "-C,--cpu-mask"), valued(any, "-Cr,--cpu-range"), valued(any, "--cpu-strict"),
        valued(any, "-Cb,--cpu-mask-batch"), valued(any, "-Crb,--cpu-range-batch"),
        valued(any, "--cpu-strict-batch"), valued(any, "--numa", "LLAMA_ARG_NUMA")}},
      {"threads keep the priority that they start with; see nice",
       {valued(any, "--prio"), valued(any, "--prio-batch")}},
      {"threads poll briefly after a step, and then sleep",
       {valued(any, "--poll"), valued(any, "--poll-batch")}},
      {"attention is always fused", {maybe_valued("-fa,--flash-attn", "LLAMA_ARG_FLASH_ATTN")}},
      {"weights are always loaded into the workers' memory",
       {valued(any, "-lm,--load-mode", "LLAMA_ARG_LOAD_MODE"),
        valued(any, "-lzm,--lazy-mode", "LLAMA_ARG_LAZY_MODE"),
        on_off(any, "--mmap", "--no-mmap")}},
      {"memory is not locked", {on(any, "--mlock")}},
      {"each device lays out its weights in its own way",
       {on_off(any, "--repack", "-nr,--no-repack", "LLAMA_ARG_REPACK"),
        on(any, "--no-host", "LLAMA_ARG_NO_HOST")}},
      {"a step that computes a NaN fails, and names its worker", {on(any, "--check-tensors")}},
      {"the warm-up always runs", {on_off(any, "--warmup", "--no-warmup")}},
      {"the planner divides the model; see --split",
       {valued(any, "-sm,--split-mode", "LLAMA_ARG_SPLIT_MODE"),
        valued(any, "-ts,--tensor-split", "LLAMA_ARG_TENSOR_SPLIT"),
        valued(any, "-mg,--main-gpu", "LLAMA_ARG_MAIN_GPU")}},
      {"what is not given is always chosen to fit; see --memory and -c",
       {maybe_valued("-fit,--fit", "LLAMA_ARG_FIT"),
        valued(any, "-fitt,--fit-target", "LLAMA_ARG_FIT_TARGET"),
        valued(any, "-fitc,--fit-ctx", "LLAMA_ARG_FIT_CTX")}},
      {"a layer's cache stays with its weights",
       {on_off(any, "-kvo,--kv-offload", "-nkvo,--no-kv-offload", "LLAMA_ARG_KV_OFFLOAD")}},
      {"work stays with its weights; see --borrow-experts-from",
       {on_off(any, "--op-offload", "--no-op-offload")}},
      {"only whole layers and routed experts go to the CPU, and they stay there",
       {valued(any, "-ncffn,--n-cpu-ffn", "LLAMA_ARG_N_CPU_FFN"),
        valued(any, "--moe-cache-mib", "LLAMA_ARG_MOE_CACHE_MIB"),
        valued(any, "--moe-cache-cpu-share", "LLAMA_ARG_MOE_CACHE_CPU_SHARE")}},
  };
}

std::vector<LlamaTopic> context_topics() {
  return {
      {"all requests share one context, and each may use all of it",
       {on_off(any, "-kvu,--kv-unified", "-no-kvu,--no-kv-unified", "LLAMA_ARG_KV_UNIFIED"),
        valued(any, "--kv-unified-per-slot", "LLAMA_ARG_KV_UNIFIED_PER_SLOT")}},
      {"the context is never shifted, and a full one ends the reply",
       {on_off(if_off, "--context-shift", "--no-context-shift", "LLAMA_ARG_CONTEXT_SHIFT"),
        valued(any, "--keep")}},
      {"no supported model has a sliding window", {on(any, "--swa-full", "LLAMA_ARG_SWA_FULL")}},
      {"any request reuses the longest unchanged beginning that the cache holds",
       {valued(any, "--cache-reuse", "LLAMA_ARG_CACHE_REUSE"),
        valued(any, "-sps,--slot-prompt-similarity"),
        valued(any, "-cms,--checkpoint-min-step", "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT"),
        on_off(any, "--cache-idle-slots", "--no-cache-idle-slots", "LLAMA_ARG_CACHE_IDLE_SLOTS")}},
  };
}

std::vector<LlamaTopic> weight_topics() {
  return {
      {"there are no LoRA adapters; merge the adapter into the model, and convert that",
       {valued(if_empty, "--lora"), valued(if_empty, "--lora-scaled"),
        on(any, "--lora-init-without-apply")}},
      {"there are no control vectors",
       {valued(if_empty, "--control-vector"),
        valued(if_empty, "--control-vector-scaled"),
        {Kind::kPair, "--control-vector-layer-range", "", "", any}}},
      {"the metadata is as the model's file says; change it there",
       {valued(if_empty, "--override-kv")}},
      {"a model's parts must be in one folder, and -m names any of them",
       {valued(if_empty, "--ple,--shard", "LLAMA_ARG_SHARD")}},
      {"only -hf downloads; get the file in another way, and name it with -m",
       {valued(if_empty, "-mu,--model-url", "LLAMA_ARG_MODEL_URL"),
        valued(if_empty, "-dr,--docker-repo", "LLAMA_ARG_DOCKER_REPO")}},
      {"there are no presets; name a model with -hf",
       {on(if_off, "--embd-gemma-default"), on(if_off, "--fim-qwen-1.5b-default"),
        on(if_off, "--fim-qwen-3b-default"), on(if_off, "--fim-qwen-7b-default"),
        on(if_off, "--fim-qwen-7b-spec"), on(if_off, "--fim-qwen-14b-spec"),
        on(if_off, "--fim-qwen-30b-default"), on(if_off, "--gpt-oss-20b-default"),
        on(if_off, "--gpt-oss-120b-default"), on(if_off, "--vision-gemma-4b-default"),
        on(if_off, "--vision-gemma-12b-default")}},
      {"images, sounds and videos are never read",
       {valued(if_empty, "-mm,--mmproj", "LLAMA_ARG_MMPROJ"),
        valued(if_empty, "-mmu,--mmproj-url", "LLAMA_ARG_MMPROJ_URL"),
        on_off(any, "--mmproj-auto", "--no-mmproj,--no-mmproj-auto", "LLAMA_ARG_MMPROJ_AUTO"),
        on_off(any, "--mmproj-offload", "--no-mmproj-offload", "LLAMA_ARG_MMPROJ_OFFLOAD"),
        valued(any, "-mmdev,--mmproj-device", "MTMD_BACKEND_DEVICE"),
        valued(any, "--image-min-tokens", "LLAMA_ARG_IMAGE_MIN_TOKENS"),
        valued(any, "--image-max-tokens", "LLAMA_ARG_IMAGE_MAX_TOKENS"),
        valued(any, "--mtmd-batch-max-tokens", "LLAMA_ARG_MTMD_BATCH_MAX_TOKENS"),
        valued(any, "--video-fps", "LLAMA_ARG_VIDEO_FPS"),
        valued(any, "--video-timestamp-interval", "LLAMA_ARG_VIDEO_TIMESTAMP_INTERVAL"),
        valued(any, "--video-ffmpeg-dir", "LLAMA_ARG_VIDEO_FFMPEG_DIR"),
        valued(any, "--media-path"),
        on(any, "--media-allow-private-urls", "LLAMA_ARG_MEDIA_ALLOW_PRIVATE_URLS")}},
      {"no speech is made", {valued(any, "--tts-lang"), valued(any, "--tts-voice")}},
  };
}

std::vector<LlamaTopic> answer_topics() {
  return {
      {"the samplers are always penalties;top_k;top_p;min_p;temperature, in that order",
       {valued(if_our_sampler_names, "--samplers"),
        valued(if_our_sampler_letters, "--sampler-seq,--sampling-seq")}},
      {"there is no top-n-sigma sampler", {valued(if_zero_or_less, "--top-nsigma,--top-n-sigma")}},
      {"there is no XTC sampler",
       {valued(if_zero_or_less, "--xtc-probability"), valued(any, "--xtc-threshold")}},
      {"there is no typical sampler", {valued(if_one_or_more, "--typical,--typical-p")}},
      {"there is no DRY sampler",
       {valued(if_zero, "--dry-multiplier"), valued(any, "--dry-base"),
        valued(any, "--dry-allowed-length"), valued(any, "--dry-penalty-last-n"),
        valued(any, "--dry-sequence-breaker")}},
      {"there is no adaptive-p sampler",
       {valued(if_negative, "--adaptive-target"), valued(any, "--adaptive-decay")}},
      {"there is no dynamic temperature",
       {valued(if_zero_or_less, "--dynatemp-range"), valued(any, "--dynatemp-exp")}},
      {"there is no Mirostat sampler",
       {valued(if_zero, "--mirostat"), valued(any, "--mirostat-lr"),
        valued(any, "--mirostat-ent")}},
      {"the worker with the output head always samples",
       {on(any, "-bs,--backend-sampling", "LLAMA_ARG_BACKEND_SAMPLING")}},
      {"only a request can ask for that, with ignore_eos", {on(if_off, "--ignore-eos")}},
      {"only a request can ask for that, with logit_bias", {valued(never, "-l,--logit-bias")}},
      {"only a request can ask for that, with stop", {valued(never, "-r,--reverse-prompt")}},
      {"only a request can give a schema, with response_format",
       {valued(never, "-j,--json-schema"), valued(never, "-jf,--json-schema-file")}},
      {"there are no GBNF grammars, but a request can give a JSON Schema",
       {valued(if_empty, "--grammar"), valued(never, "--grammar-file")}},
      {"control tokens are left out of an answer", {on(if_off, "-sp,--special")}},
      {"an infill prompt always has its prefix first", {on(if_off, "--spm-infill")}},
      {"a flag's text is always taken as typed", {on_off(any, "-e,--escape", "--no-escape")}},
      {"chat templates are always Jinja",
       {on_off(if_on, "--jinja", "--no-jinja", "LLAMA_ARG_JINJA")}},
      {"tool calls are always parsed; --reasoning-format none leaves thinking in the content",
       {on_off(if_off, "--skip-chat-parsing", "--no-skip-chat-parsing",
               "LLAMA_ARG_SKIP_CHAT_PARSING")}},
      {"the template decides which thinking it keeps; set its own variable, such as "
       "preserve_thinking, with --chat-template-kwargs",
       {on_off(never, "--reasoning-preserve", "--no-reasoning-preserve",
               "LLAMA_ARG_REASONING_PRESERVE")}},
      {"a spent budget ends the thinking with no message",
       {valued(if_empty, "--reasoning-budget-message", "LLAMA_ARG_THINK_BUDGET_MESSAGE")}},
  };
}

// The model verifies every draft, so where drafts come from cannot change an answer.
std::vector<LlamaTopic> draft_topics() {
  return {
      {"a draft model has the cache types of -ctk and -ctv",
       {valued(any, "-ctkd,--spec-draft-type-k,--cache-type-k-draft",
               "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K"),
        valued(any, "-ctvd,--spec-draft-type-v,--cache-type-v-draft",
               "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V")}},
      {"a draft model runs whole on the last stage's worker, with its device and threads",
       {valued(any, "-td,--spec-draft-threads,--threads-draft"),
        valued(any, "-tbd,--spec-draft-threads-batch,--threads-batch-draft"),
        valued(any, "-Cd,--spec-draft-cpu-mask,--cpu-mask-draft"),
        valued(any, "-Crd,--spec-draft-cpu-range,--cpu-range-draft"),
        valued(any, "--spec-draft-cpu-strict,--cpu-strict-draft"),
        valued(any, "--spec-draft-prio,--prio-draft"),
        valued(any, "--spec-draft-poll,--poll-draft"),
        valued(any, "-Cbd,--spec-draft-cpu-mask-batch,--cpu-mask-batch-draft"),
        valued(any, "--spec-draft-cpu-strict-batch,--cpu-strict-batch-draft"),
        valued(any, "--spec-draft-prio-batch,--prio-batch-draft"),
        valued(any, "--spec-draft-poll-batch,--poll-batch-draft"),
        valued(any, "-otd,--spec-draft-override-tensor,--override-tensor-draft"),
        on(any, "-cmoed,--spec-draft-cpu-moe,--cpu-moe-draft", "LLAMA_ARG_SPEC_DRAFT_CPU_MOE"),
        valued(any, "-ncmoed,--spec-draft-n-cpu-moe,--spec-draft-ncmoe,--n-cpu-moe-draft",
               "LLAMA_ARG_SPEC_DRAFT_N_CPU_MOE"),
        valued(any, "--spec-draft-n-ubatch", "LLAMA_ARG_SPEC_DRAFT_N_UBATCH"),
        valued(any, "-devd,--spec-draft-device,--device-draft"),
        valued(any, "-ngld,--spec-draft-ngl,--gpu-layers-draft,--n-gpu-layers-draft",
               "LLAMA_ARG_N_GPU_LAYERS_DRAFT")}},
      {"a draft is one run of tokens, which the model checks by drawing its own",
       {valued(any, "--spec-draft-p-split,--draft-p-split", "LLAMA_ARG_SPEC_DRAFT_P_SPLIT"),
        valued(any, "--spec-draft-sampling", "LLAMA_ARG_SPEC_DRAFT_SAMPLING"),
        on_off(any, "--spec-draft-backend-sampling", "--no-spec-draft-backend-sampling",
               "LLAMA_ARG_SPEC_DRAFT_BACKEND_SAMPLING")}},
      {"--draft-min and --draft-max set the length of every kind of draft",
       {valued(any, "--spec-ngram-mod-n-min"), valued(any, "--spec-ngram-mod-n-max"),
        valued(any, "--spec-ngram-simple-size-m"), valued(any, "--spec-ngram-map-k-size-m"),
        valued(any, "--spec-ngram-map-k4v-size-m"), valued(any, "--spec-ngram-size-m")}},
      {"one earlier occurrence is enough for a draft",
       {valued(any, "--spec-ngram-simple-min-hits"), valued(any, "--spec-ngram-map-k-min-hits"),
        valued(any, "--spec-ngram-map-k4v-min-hits"), valued(any, "--spec-ngram-min-hits")}},
      {"n-grams are not kept in files",
       {valued(any, "-lcs,--lookup-cache-static"), valued(any, "-lcd,--lookup-cache-dynamic")}},
      {"a draft is accepted only where the model agrees with it",
       {valued(if_negative, "--spec-synth-len", "LLAMA_ARG_SPEC_SYNTH_LEN"),
        valued(if_empty, "--spec-synth-rates", "LLAMA_ARG_SPEC_SYNTH_RATES")}},
  };
}

std::vector<LlamaTopic> report_topics() {
  return {
      {"every line of the log has its time and level",
       {on_off(any, "--log-prefix", "--no-log-prefix", "LLAMA_ARG_LOG_PREFIX"),
        on_off(any, "--log-timestamps", "--no-log-timestamps", "LLAMA_ARG_LOG_TIMESTAMPS")}},
      {"the log has colours only on a terminal",
       {maybe_valued("--log-colors", "LLAMA_ARG_LOG_COLORS")}},
      {"every reply has its timings", {on_off(any, "--perf", "--no-perf", "LLAMA_ARG_PERF")}},
      {"prompts are never logged", {valued(if_empty, "--log-prompts-dir")}},
      {"`shoal doctor` lists the devices", {on(if_off, "--list-devices")}},
      {"models are in Hugging Face's own cache, which its `hf cache` command lists",
       {on(if_off, "-cl,--cache-list")}},
      {"there is no script for the shell's completion", {on(if_off, "--completion-bash")}},
  };
}

}  // namespace

std::vector<LlamaTopic> llama_model_topics() {
  std::vector<LlamaTopic> topics;
  for (const auto& part : {processor_and_memory_topics(), context_topics(), weight_topics(),
                           answer_topics(), draft_topics(), report_topics()}) {
    topics.insert(topics.end(), part.begin(), part.end());
  }
  return topics;
}

std::vector<LlamaTopic> llama_server_topics() {
  return {
      {"batching is always continuous",
       {on_off(any, "-cb,--cont-batching", "-nocb,--no-cont-batching", "LLAMA_ARG_CONT_BATCHING")}},
      {"one thread serves all connections",
       {valued(any, "--threads-http", "LLAMA_ARG_THREADS_HTTP")}},
      {"a port is never shared", {on(any, "--reuse-port", "LLAMA_ARG_REUSE_PORT")}},
      {"a stream that is silent for two seconds gets an empty chunk",
       {valued(any, "--sse-ping-interval", "LLAMA_ARG_SSE_PING_INTERVAL")}},
      {"the routes are always at the root; a reverse proxy can add a prefix",
       {valued(if_root, "--api-prefix", "LLAMA_ARG_API_PREFIX")}},
      {"a page that --cors-origins allows may GET and POST, with any header",
       {valued(if_get_and_post, "--cors-methods", "LLAMA_ARG_CORS_METHODS"),
        valued(if_star, "--cors-headers", "LLAMA_ARG_CORS_HEADERS")}},
      {"no other page may send cookies",
       {on_off(any, "--cors-credentials", "--no-cors-credentials", "LLAMA_ARG_CORS_CREDENTIALS")}},
      {"/metrics is always served, and needs the key if there is one",
       {on(any, "--metrics", "LLAMA_ARG_ENDPOINT_METRICS")}},
      {"/props can only be read", {on(any, "--props", "LLAMA_ARG_ENDPOINT_PROPS")}},
      {"there is no /slots; /cluster shows the load, and no prompts",
       {on_off(any, "--slots", "--no-slots", "LLAMA_ARG_ENDPOINT_SLOTS"),
        valued(any, "--slot-save-path", "LLAMA_ARG_SLOT_SAVE_PATH")}},
      {"only the built-in page is served, and the browser keeps its settings",
       {valued(any, "--path", "LLAMA_ARG_STATIC_PATH"),
        valued(any, "--ui-config,--webui-config", "LLAMA_ARG_UI_CONFIG"),
        valued(any, "--ui-config-file,--webui-config-file", "LLAMA_ARG_UI_CONFIG_FILE")}},
      {"a model has no tags", {valued(any, "--tags", "LLAMA_ARG_TAGS")}},
      {"the server runs no tools; its clients do",
       {valued(if_empty, "--tools", "LLAMA_ARG_TOOLS"),
        on_off(if_off, "-ag,--agent", "-no-ag,--no-agent", "LLAMA_ARG_AGENT"),
        valued(any, "--tools-runtime", "LLAMA_ARG_TOOLS_RUNTIME"),
        on(any, "--allow-unauthenticated-tools", "LLAMA_ARG_ALLOW_UNAUTHENTICATED_TOOLS")}},
      {"the server talks to no MCP servers",
       {valued(if_empty, "--mcp-servers-config", "LLAMA_ARG_MCP_SERVERS_CONFIG"),
        valued(if_empty, "--mcp-servers-json", "LLAMA_ARG_MCP_SERVERS_JSON"),
        on_off(if_off, "--ui-mcp-proxy,--webui-mcp-proxy", "--no-ui-mcp-proxy,--no-webui-mcp-proxy",
               "LLAMA_ARG_UI_MCP_PROXY"),
        on(any, "--ui-mcp-proxy-allow-private-urls", "LLAMA_ARG_UI_MCP_PROXY_ALLOW_PRIVATE_URLS")}},
      {"the server opens no tunnel",
       {on(if_off, "--connect", "LLAMA_ARG_CONNECT"),
        valued(any, "--connect-code", "LLAMA_ARG_CONNECT_CODE")}},
      {"a model's file says whether it embeds or reranks, and every route is always on",
       {on(any, "--embedding,--embeddings", "LLAMA_ARG_EMBEDDINGS"),
        on(any, "--rerank,--reranking", "LLAMA_ARG_RERANKING")}},
      {"embeddings have a length of one, unless a request's embd_normalize is -1",
       {valued([](const std::string& value) { return value == "2"; }, "--embd-normalize")}},
      {"each model's settings go under [models.NAME] in the --config file",
       {valued(if_empty, "--models-preset", "LLAMA_ARG_MODELS_PRESET")}},
      {"the planner counts every model's memory, and --memory says how much there is",
       {valued(any, "--models-memory-margin", "LLAMA_ARG_MODELS_MEMORY_MARGIN")}},
      {"only `shoal serve` has several models, or one that embeds",
       {valued(any, "--models-dir"), valued(any, "--models-max"),
        on_off(any, "--models-autoload", "--no-models-autoload"),
        valued(any, "--sleep-idle-seconds"), valued(any, "--pooling")}},
  };
}

}  // namespace shoal::cli
