// Replies as Ollama spells them: one JSON object, or a stream with one on each line.
#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <string>

#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/served_model.h"

namespace shoal::gateway {

enum class OllamaRoute : uint8_t { kChat, kGenerate };

// `model` must outlive the result. Replies call it by the `name` that the request did.
std::unique_ptr<ReplyFormat> make_ollama_format(OllamaRoute route, const ServedModel& model,
                                                std::string name);

// The answer to a request that only loads or unloads, which is the `reason`.
std::string ollama_mere_answer(OllamaRoute route, const std::string& name, const char* reason);

// As in RFC 3339.
std::string time_text(std::time_t time);

inline int64_t nanoseconds_in(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

}  // namespace shoal::gateway
