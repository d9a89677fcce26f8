#include "coordinator/convert/vocabulary.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "engine/base/join.h"

namespace shoal::hub {
namespace {

enum TokenType : int32_t { kNormal = 1, kControl = 3, kUserDefined = 4, kUnused = 5 };

// GGUF has only a name for how text is split. Each name's steps are as `describe_step` gives them.
constexpr std::pair<std::string_view, std::string_view> kPreTokenizers[] = {
    {"qwen35", R"(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
               R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+) ByteLevel())"},
    {"qwen2", R"(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
              R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+) ByteLevel())"},
    {"llama-bpe", R"(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                  R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+) ByteLevel())"},
    {"dbrx", R"(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
             R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+ inverted Removed) ByteLevel())"},
    {"smollm", "Digits(individual) ByteLevel(regex)"},
    {"gpt-2", "ByteLevel(regex)"},
};

// A stage of a tokenizer is absent, one step, or a sequence of them listed under `key`.
std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view key) {
  if (!stage) return {};
  return stage["type"].text() == "Sequence" ? stage[key].items() : std::vector{stage};
}

std::string describe_step(const JsonValue& step) {
  const auto word_if = [&](const char* key, bool fallback, const char* word) {
    return std::string(step[key].flag_or(fallback) ? word : "");
  };
  const std::string type = step["type"].text();
  std::string details;
  if (type == "Split") {
    const std::string behavior = step["behavior"].text();
    details = step["pattern"]["Regex"].text_or("") + word_if("invert", false, " inverted") +
              (behavior == "Isolated" ? "" : ' ' + behavior);
  } else if (type == "ByteLevel") {
    details = word_if("use_regex", true, "regex") + word_if("add_prefix_space", false, " spaced");
  } else if (type == "Digits") {
    details = word_if("individual_digits", false, "individual");
  }
  return type + '(' + details + ')';
}

std::string pre_tokenizer_name(const JsonValue& stage) {
  std::string description;
  for (const JsonValue& step : steps_of(stage, "pretokenizers")) {
    description += (description.empty() ? "" : " ") + describe_step(step);
  }
  for (const auto& [name, steps] : kPreTokenizers) {
    if (description == steps) return std::string(name);
  }
  stage.reject("splits text in a way that is not supported, \"", description, "\"; Shoal has ",
               join(kPreTokenizers, [](const auto& entry) { return entry.first; }));
}

void refuse_other_kinds(const JsonValue& tokenizer) {
  const JsonValue model = tokenizer["model"];
  if (model["type"].text_or("BPE") != "BPE" || model["byte_fallback"].flag_or(false)) {
    model.reject("is not byte-level BPE; SentencePiece and other tokenizers are not supported");
  }
  // The tokenizer knows from the pre-tokenizer's name whether to compose its text.
  for (const JsonValue& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    if (step["type"].text() != "NFC") step["type"].reject("is not supported; only NFC is");
  }
}

std::vector<std::string> read_merges(const JsonValue& list) {
  std::vector<std::string> merges;
  for (const JsonValue& merge : list.items()) {
    if (merge.is_text()) {
      merges.push_back(merge.text());
    } else if (const std::vector<JsonValue> pair = merge.items(); pair.size() == 2) {
      merges.push_back(pair[0].text() + ' ' + pair[1].text());
    } else {
      merge.reject("is not a pair");
    }
  }
  if (merges.empty()) list.reject("is missing");
  return merges;
}

struct TokenTable {
  std::vector<std::string> texts;
  std::vector<int32_t> types;

  explicit TokenTable(uint32_t size) : types(size, kUnused) {
    for (uint32_t id = 0; id < size; ++id) texts.push_back("[PAD" + std::to_string(id) + ']');
  }

  void set(const JsonValue& source, uint32_t id, const std::string& text, TokenType type) {
    if (id >= texts.size()) source.reject("lies outside the model's ", texts.size(), " tokens");
    texts[id] = text;
    types[id] = type;
  }

  // Qwen does not mark its fill-in-the-middle tokens as special, though they are never text.
  void set_added(const JsonValue& token, uint32_t id) {
    const std::string text = token["content"].text();
    const bool control =
        token["special"].flag_or(false) || (text.starts_with("<|") && text.ends_with("|>"));
    set(token, id, text, control ? kControl : kUserDefined);
  }

  // `name` is a token's text, or an object that has it.
  std::optional<uint32_t> find(const JsonValue& name) const {
    if (!name) return std::nullopt;
    const auto found = std::ranges::find(texts, (name.is_text() ? name : name["content"]).text());
    if (found == texts.end()) return std::nullopt;
    return static_cast<uint32_t>(found - texts.begin());
  }

  // Those that exist, of one id or a list. Some publishers write -1 for none.
  std::vector<uint32_t> ids(const JsonValue& value) const {
    std::vector<uint32_t> found;
    for (const JsonValue& id : value.is_list() ? value.items() : std::vector{value}) {
      if (id.number_or(-1) >= 0 && id.count() < texts.size()) found.push_back(id.count());
    }
    return found;
  }
};

TokenTable read_tokens(const JsonValue& tokenizer, const JsonValue& settings, uint32_t size) {
  TokenTable table(size);
  for (const auto& [text, id] : tokenizer["model"]["vocab"].members()) {
    table.set(id, id.count(), text, kNormal);
  }
  for (const auto& [digits, token] : settings["added_tokens_decoder"].members()) {
    uint32_t id = UINT32_MAX;
    std::from_chars(digits.data(), digits.data() + digits.size(), id);
    table.set_added(token, id);
  }
  for (const JsonValue& token : tokenizer["added_tokens"].items()) {
    table.set_added(token, token["id"].count());
  }
  return table;
}

// The tokens that the tokenizer puts in front of every text and behind it, if any.
std::array<std::optional<uint32_t>, 2> tokens_around(const JsonValue& tokenizer,
                                                     const TokenTable& table) {
  for (const JsonValue& step : steps_of(tokenizer["post_processor"], "processors")) {
    const std::vector<JsonValue> pieces = step["single"].items();
    if (pieces.empty()) continue;
    return {table.find(pieces.front()["SpecialToken"]["id"]),
            table.find(pieces.back()["SpecialToken"]["id"])};
  }
  return {};
}

// Files mark the pieces that begin a word, and checkpoints those that do not.
void add_word_pieces(const JsonValue& tokenizer, TokenTable table, gguf::Writer& out) {
  const JsonValue normalizer = tokenizer["normalizer"];
  if (normalizer["type"].text_or("") != "BertNormalizer" ||
      !normalizer["clean_text"].flag_or(true) ||
      !normalizer["handle_chinese_chars"].flag_or(true) ||
      tokenizer["pre_tokenizer"]["type"].text_or("") != "BertPreTokenizer") {
    tokenizer.reject(
        "prepares text for WordPiece otherwise than BERT does, which is not supported");
  }
  const auto [first, last] = tokens_around(tokenizer, table);
  const std::optional<uint32_t> unknown = table.find(tokenizer["model"]["unk_token"]);
  if (!first || !last || !unknown) tokenizer.reject("lacks one of [CLS], [SEP] and [UNK]");
  const std::string goes_on = tokenizer["model"]["continuing_subword_prefix"].text_or("##");
  for (size_t id = 0; id < table.texts.size(); ++id) {
    std::string& text = table.texts[id];
    if (table.types[id] != kNormal) continue;
    text = text.starts_with(goes_on) ? text.substr(goes_on.size()) : "\u2581" + text;
  }
  const bool lowers_case = normalizer["lowercase"].flag_or(true);
  out.add_key("tokenizer.ggml.model", std::string("bert"));
  out.add_key("tokenizer.ggml.tokens", table.texts);
  out.add_key("tokenizer.ggml.token_type", table.types);
  out.add_key("tokenizer.ggml.normalizer.lowercase", lowers_case);
  out.add_key("tokenizer.ggml.normalizer.strip_accents",
              normalizer["strip_accents"].flag_or(lowers_case));
  out.add_key("tokenizer.ggml.bos_token_id", *first);
  out.add_key("tokenizer.ggml.seperator_token_id", *last);
  out.add_key("tokenizer.ggml.unknown_token_id", *unknown);
}

void add_special_tokens(const TokenTable& table, const JsonValue& tokenizer,
                        const JsonValue& settings, const JsonValue& config,
                        const JsonValue& generation, bool closes_texts, gguf::Writer& out) {
  // Fills a role's keys in turn, with each different token that any file gives that role.
  const auto add = [&](const std::string& role, std::initializer_list<const char*> keys,
                       std::optional<uint32_t> first = std::nullopt) {
    std::vector<uint32_t> ids;
    if (!first) first = table.find(settings[role]);
    if (first) ids.push_back(*first);
    for (const JsonValue& file : {generation, config}) {
      for (const uint32_t id : table.ids(file[role + "_id"])) {
        if (std::ranges::count(ids, id) == 0) ids.push_back(id);
      }
    }
    for (size_t i = 0; i < std::min(keys.size(), ids.size()); ++i) {
      out.add_key(concat("tokenizer.ggml.", keys.begin()[i], "_token_id"), ids[i]);
    }
  };
  const auto [leading, trailing] = tokens_around(tokenizer, table);
  add("bos_token", {"bos"}, leading);
  add("eos_token", {"eos", "eot", "eom"}, closes_texts ? trailing : std::nullopt);
  if (closes_texts) out.add_key("tokenizer.ggml.add_eos_token", trailing.has_value());
  add("pad_token", {"padding"});
  add("unk_token", {"unknown"});
  out.add_key("tokenizer.ggml.add_bos_token", leading || settings["add_bos_token"].flag_or(false));
}

}  // namespace

void add_vocabulary(const std::filesystem::path& folder, const JsonValue& config,
                    const JsonValue& generation, bool closes_texts, gguf::Writer& out) {
  const uint32_t size = config["vocab_size"].count();
  const JsonValue tokenizer = JsonValue::read(folder / "tokenizer.json");
  const JsonValue settings = JsonValue::read_if_present(folder / "tokenizer_config.json");
  if (config["model_type"].text_or("") == "bert") {
    return add_word_pieces(tokenizer, read_tokens(tokenizer, settings, size), out);
  }
  refuse_other_kinds(tokenizer);
  out.add_key("tokenizer.ggml.model", std::string("gpt2"));
  out.add_key("tokenizer.ggml.pre", pre_tokenizer_name(tokenizer["pre_tokenizer"]));
  const TokenTable table = read_tokens(tokenizer, settings, size);
  out.add_key("tokenizer.ggml.tokens", table.texts);
  out.add_key("tokenizer.ggml.token_type", table.types);
  out.add_key("tokenizer.ggml.merges", read_merges(tokenizer["model"]["merges"]));
  add_special_tokens(table, tokenizer, settings, config, generation, closes_texts, out);
}

}  // namespace shoal::hub
