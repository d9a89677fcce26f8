// What each route makes of a request's body. None needs a server, and any thread may call. All
// throw an ApiError for a bad request, and take time in proportion to the body. They tell `meter`
// of the memory that they take.
#pragma once

#include <string>

#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/served_model.h"
#include "coordinator/gateway/api/summary_request.h"

namespace shoal::gateway {

// A request for a generation. The model must outlive the result.
using RequestReader = ReplyRequest (*)(std::string body, const ServedModel& model,
                                       const MemoryMeter& meter);
// A request for embeddings or scores. The model must outlive the result.
using SummaryReader = SummaryRequest (*)(std::string body, const ServedModel& model,
                                         const MemoryMeter& meter);
// A question that the tokenizer and the template can answer. Returns JSON, which the model must
// outlive, and which knows all that it holds.
using TextTask = LazyText (*)(std::string body, const ServedModel& model, const MemoryMeter& meter);

// OpenAI's, in openai/.
ReplyRequest read_chat_request(std::string body, const ServedModel& model,
                               const MemoryMeter& meter);
ReplyRequest read_completion_request(std::string body, const ServedModel& model,
                                     const MemoryMeter& meter);
ReplyRequest read_responses_request(std::string body, const ServedModel& model,
                                    const MemoryMeter& meter);
SummaryRequest read_embeddings_request(std::string body, const ServedModel& model,
                                       const MemoryMeter& meter);

// Ollama's, in ollama/. The last is its older request for one embedding.
ReplyRequest read_ollama_chat(std::string body, const ServedModel& model, const MemoryMeter& meter);
ReplyRequest read_ollama_generate(std::string body, const ServedModel& model,
                                  const MemoryMeter& meter);
SummaryRequest read_ollama_embed(std::string body, const ServedModel& model,
                                 const MemoryMeter& meter);
SummaryRequest read_ollama_embeddings(std::string body, const ServedModel& model,
                                      const MemoryMeter& meter);
std::string ollama_error_json(const ApiError& error);

// Anthropic's, in anthropic/.
ReplyRequest read_messages_request(std::string body, const ServedModel& model,
                                   const MemoryMeter& meter);
LazyText count_message_tokens(std::string body, const ServedModel& model, const MemoryMeter& meter);
std::string anthropic_error_json(const ApiError& error);

// llama-server's own, in llama/.
ReplyRequest read_native_completion_request(std::string body, const ServedModel& model,
                                            const MemoryMeter& meter);
ReplyRequest read_infill_request(std::string body, const ServedModel& model,
                                 const MemoryMeter& meter);
SummaryRequest read_rerank_request(std::string body, const ServedModel& model,
                                   const MemoryMeter& meter);
LazyText tokenize(std::string body, const ServedModel& model, const MemoryMeter& meter);
LazyText detokenize(std::string body, const ServedModel& model, const MemoryMeter& meter);
LazyText apply_template(std::string body, const ServedModel& model, const MemoryMeter& meter);

}  // namespace shoal::gateway
