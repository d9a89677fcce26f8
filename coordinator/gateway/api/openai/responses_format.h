// Replies as OpenAI's Responses API spells them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/reply.h"

namespace shoal::gateway {

// The model knows only functions with plain names. This is what the client calls one of them.
struct ClientTool {
  // A search is Codex's way to find more tools, which it runs itself.
  enum class Kind : uint8_t { kFunction, kCustom, kSearch };

  std::string name;
  std::string space;  // its namespace, if it has one
  Kind kind = Kind::kFunction;
};
using ClientTools = std::map<std::string, ClientTool>;  // by the model's name for it

// A custom tool takes free text, which the model gives as this one parameter.
inline constexpr const char* kCustomInput = "input";

// `settings` is an object: the fields of the request that each response repeats.
std::unique_ptr<ReplyFormat> make_responses_format(Json settings, ClientTools tools);

}  // namespace shoal::gateway
