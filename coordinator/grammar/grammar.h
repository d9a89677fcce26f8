// Structured output: turns what a request asks of its reply into a constraint on its tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/constraint.h"
#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal::grammar {

using Json = nlohmann::ordered_json;

// The answer is one JSON value.
struct JsonFormat {
  const Json* schema = nullptr;  // null for any object
  bool strict = false;           // a keyword that cannot be enforced is an error, not relaxed
};

struct Tool {
  std::string name;
  const Json* parameters = nullptr;  // a schema, never strict; null for no arguments
};

enum class Thinking : uint8_t {
  kNone,
  kOpen,      // the prompt ends inside a think block
  kPossible,  // the model may begin with one
};

// What may follow the thinking, which its closing tag ends, or calls that end the turn:
//   `call_required`       calls, and nothing else
//   `tools` and `format`  calls, or a value of the format
//   `tools` alone         free text, then calls if the model writes a trigger outside code
//   `format` alone        a value of the format
//   neither               anything
struct ReplyShape {
  std::optional<JsonFormat> format;
  std::vector<Tool> tools;  // those that may be called: just one, where the request names it
  const Dialect* dialect = &kQwenXml;
  bool call_required = false;
  bool parallel_calls = true;
  Thinking thinking = Thinking::kNone;
  std::optional<uint32_t> thinking_budget;  // in tokens, after which the closing tag is forced
  CodeTracker answer_so_far;

  // The dialect's, for all the tools. None is repeated.
  std::vector<std::string> triggers() const;
};

class ReplyConstraint : public Constraint {
 public:
  // Whether the shape has that tool, and the JSON fits its schema. For a call that was written
  // where the text is free.
  virtual bool admits(const std::string& tool, std::string_view arguments) const = 0;
  // About the memory that it holds, without its matchers.
  virtual size_t bytes() const = 0;
};

class TokenIndex;

// One for each model. The tokenizer must outlive it and its constraints. Any thread may call.
class Compiler {
 public:
  explicit Compiler(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // Null if `shape` restricts nothing. Keeps no pointer into `shape` or `meter`. May take many
  // milliseconds. Throws an Error for a schema that is too large, that nothing satisfies, or that
  // is strict and has a keyword which cannot be enforced.
  std::shared_ptr<const ReplyConstraint> compile(const ReplyShape& shape,
                                                 const MemoryMeter& meter = {}) const;

 private:
  const Tokenizer& tokenizer_;
  mutable std::once_flag indexed_;  // by the first request that needs it
  mutable std::shared_ptr<const TokenIndex> tokens_;
};

}  // namespace shoal::grammar
