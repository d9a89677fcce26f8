#include "coordinator/gateway/request_memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

// Its connection's buffers, its record and the like.
constexpr size_t kRequestBytes = 48 << 10;
constexpr size_t kChoiceBytes = 4 << 10;
// A matcher begins with a table of moves, and a mask over the vocabulary.
constexpr size_t kMatcherBytes = 320 << 10;
// A vector or a string that grows may have twice the room that it uses.
constexpr size_t kSlack = 2;

template <typename Item>
size_t vector_bytes(const std::vector<Item>& items) {
  return items.size() * sizeof(Item);
}

size_t bytes_of_stops(const ReplyOptions& parsing) {
  size_t bytes = vector_bytes(parsing.stop);
  for (const std::string& stop : parsing.stop) bytes += stop.size();
  return bytes;
}

size_t bytes_of_generation(const GenerationRequest& generation) {
  return kSlack * (vector_bytes(generation.prompt) + vector_bytes(generation.boundaries));
}

// A stream sends each at once.
size_t bytes_of_kept_sample(const ReplyRequest& request) {
  if (request.stream || !request.generation.logprobs) return 0;
  return kSlack * sizeof(Sample) + (request.generation.top_logprobs + 2) * sizeof(TokenLogprob);
}

// For most requests `max_tokens` is only a ceiling, which says nothing of what they will need.
bool has_known_length(const ReplyRequest& request) {
  const GenerationRequest& generation = request.generation;
  return generation.max_tokens != UINT32_MAX && generation.end_tokens.empty() &&
         request.parsing.stop.empty();
}

// Destroying a JSON tree allocates, so to run out while one is half built would end the process.
// Asking the system first, for pages that are never touched, fails while that is still harmless.
void require_from_system(size_t bytes) {
  constexpr size_t kWorthAsking = 256 << 10;
  if (bytes < kWorthAsking) return;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  munmap(pages, bytes);
}

}  // namespace

// Neither message says what the others hold, which would tell of their prompts.
void require_memory(MemoryClaim& claim, size_t bytes) {
  if (claim.resize(bytes)) return;
  const MemoryBudget& budget = claim.budget();
  if (bytes <= budget.largest_claim()) {
    throw ApiError{.status = 429,
                   .message =
                       "the requests under way leave too little of the server's "
                       "--request-memory for this one; try again shortly",
                   .code = kMemoryFull};
  }
  throw ApiError{
      .message =
          concat("the request needs more than the ", budget.largest_claim() >> 20,
                 " MiB that one may take of the server's --request-memory (", budget.limit() >> 20,
                 " MiB); send less, or ask for fewer choices, tokens or log-probabilities"),
      .code = "request_too_large"};
}

ReadingMemory::ReadingMemory(MemoryClaim& claim)
    : meter_([this, &claim](size_t bytes) {
        require_memory(claim, claim.bytes() + bytes);
        require_from_system(bytes);
        taken_ += bytes;
      }) {}

ReadingMemory::~ReadingMemory() {
  constexpr size_t kLarge = 32 << 20;
  if (taken_ >= kLarge) malloc_trim(0);
}

size_t bytes_of_choice(const ReplyRequest& request) {
  // Each byte of a stop string has an entry in a table.
  return kChoiceBytes + bytes_of_generation(request.generation) +
         (1 + sizeof(size_t)) * bytes_of_stops(request.parsing);
}

size_t bytes_of_matcher(const ReplyRequest& request) {
  return request.generation.constraint ? kMatcherBytes : 0;
}

size_t bytes_to_start(const ReplyRequest& request, uint32_t context_tokens) {
  const GenerationRequest& generation = request.generation;
  const size_t room = context_tokens - generation.prompt.size();
  const size_t samples =
      has_known_length(request) ? std::min<size_t>(generation.max_tokens, room) : 0;
  const size_t scores =
      request.scores_prompts() ? request.choices_of_prompt() * request.prompt_tokens() : 0;
  const size_t biases = kSlack * generation.sampling.logit_bias.size() * sizeof(LogitBias);
  return kRequestBytes + request.other_bytes + biases + bytes_of_generation(generation) +
         bytes_of_stops(request.parsing) + bytes_of_choice(request) +
         (request.choices * samples + scores) * bytes_of_kept_sample(request) +
         (request.batch.empty() ? 0 : kSlack * sizeof(Token) * request.prompt_tokens());
}

size_t bytes_to_start(const SummaryRequest& request, uint32_t width) {
  // The scheduler has a copy of the texts that are under way.
  size_t bytes = kRequestBytes + request.other_bytes;
  for (const SummaryRequest::Text& text : request.texts) {
    bytes += 2 * sizeof(text) + sizeof(float) * width + 2 * sizeof(Token) * text.tokens.capacity();
  }
  return bytes;
}

size_t bytes_of_possible_samples(const ReplyRequest& request) {
  if (has_known_length(request)) return 0;
  return size_t{request.choices} * request.generation.max_tokens * bytes_of_kept_sample(request);
}

// The scheduler keeps the token, and the parser, the sum and the format may each keep its text.
size_t bytes_of_token(const ReplyRequest& request, size_t text_bytes) {
  return kSlack * (sizeof(Token) + 3 * text_bytes) +
         (has_known_length(request) ? 0 : bytes_of_kept_sample(request));
}

}  // namespace shoal::gateway
