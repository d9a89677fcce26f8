#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "coordinator/text/tokenizer/tokenizer.h"
#include "coordinator/text/utf8.h"

namespace shoal::testing {

// A small vocabulary for a test to change before it makes a tokenizer. Token b is the byte b.
struct TestVocabulary {
  static constexpr int64_t kNormal = 1;
  static constexpr int64_t kControl = 3;
  static constexpr int64_t kUserDefined = 4;
  static constexpr int64_t kUnused = 5;

  TestVocabulary() {
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
      add(utf8::encode(hidden ? spare++ : byte), kNormal);
    }
    for (const char* text : {"ab", "aa", "aaaa", "ĊĊ"}) add(text, kNormal);
    for (const char* text : {"<|im_start|>", "<|im_end|>"}) add(text, kControl);
    for (const char* text : {"<think>", "</think>"}) add(text, kUserDefined);
  }

  Token add(std::string text, int64_t type) {
    tokens.push_back(std::move(text));
    types.push_back(type);
    return static_cast<Token>(tokens.size() - 1);
  }

  Token id(std::string_view text) const {
    return static_cast<Token>(std::ranges::find(tokens, text) - tokens.begin());
  }

  Tokenizer tokenizer() const { return Tokenizer(metadata()); }

  // Refers to `tokens`.
  gguf::Metadata metadata() const {
    gguf::Metadata metadata;
    for (const auto& [key, value] : keys) metadata.add("tokenizer.ggml." + key, value);
    metadata.add("tokenizer.ggml.tokens",
                 std::vector<std::string_view>(tokens.begin(), tokens.end()));
    metadata.add("tokenizer.ggml.token_type", types);
    metadata.add("tokenizer.ggml.merges", merges);
    return metadata;
  }

  std::vector<std::string> tokens;
  std::vector<int64_t> types;
  std::vector<std::string_view> merges = {"a b", "a a", "aa aa", "Ċ Ċ"};
  std::map<std::string, gguf::Metadata::Value> keys = {{"model", std::string_view("gpt2")},
                                                       {"pre", std::string_view("qwen35")}};
};

// The text with the client's parts in «».
inline std::string show_origins(const MarkedText& text) {
  std::string shown;
  text.for_each_run([&](std::string_view run, Origin origin) {
    shown += origin == Origin::kClient ? "«" + std::string(run) + "»" : std::string(run);
  });
  return shown;
}

}  // namespace shoal::testing
