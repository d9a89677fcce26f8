#include "tests/models/accuracy.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "engine/runtime/shard.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

double log_sum_exp(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

}  // namespace

std::vector<float> logits_of(const std::filesystem::path& model, Backend& backend,
                             std::span<const Token> tokens, uint32_t step_tokens, CacheType cache) {
  const gguf::File file(model);
  const ModelLayout layout = read_layout(file);
  const auto count = static_cast<uint32_t>(tokens.size());
  const Capacity capacity{.pages = ceil_div(count, kPageTokens),
                          .slots = 2,
                          .step_tokens = step_tokens,
                          .step_outputs = step_tokens,
                          .key_type = cache,
                          .value_type = cache};
  Shard shard(backend, file, layout, whole_share(layout.config), capacity);

  std::vector<float> logits;
  for (uint32_t position = 0; position < count; position += step_tokens) {
    const uint32_t length = std::min(step_tokens, count - position);
    // Neither the slot nor the order of the pages is what a kernel would assume by mistake.
    Segment segment{.slot = 1, .position = position, .length = length, .outputs = length};
    for (uint32_t page = 0; page < ceil_div(position + length, kPageTokens); ++page) {
      segment.pages.push_back(capacity.pages - 1 - page);
    }
    const std::span<const Token> step = tokens.subspan(position, length);
    const std::span<const float> rows = shard.run({{step.begin(), step.end()}, {segment}}, {});
    logits.insert(logits.end(), rows.begin(), rows.end());
  }
  return logits;
}

Expected::Expected(const std::string& name) {
  std::istringstream lines(read_file(source_dir() / "tests/models/expected" / (name + ".txt")));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first;
    words >> first;
    if (first == "#") continue;
    if (first == "peer_distance") {
      words >> peer_distance_;
      continue;
    }
    tokens_.push_back(std::stoi(first));
    auto& candidates = candidates_.emplace_back();
    for (std::pair<Token, double> next; words >> next.first >> next.second;) {
      candidates.push_back(next);
    }
    if (candidates.empty()) fail(name, " has a position without expected values");
  }
  if (tokens_.empty()) fail(name, " has no expected values");
}

Distance Expected::measure(const std::filesystem::path& model, Backend& backend,
                           uint32_t step_tokens, CacheType cache) const {
  const std::vector<float> logits = logits_of(model, backend, tokens_, step_tokens, cache);
  const size_t vocabulary = logits.size() / tokens_.size();
  std::vector<double> distances;
  for (size_t position = 0; position < tokens_.size(); ++position) {
    const auto row = std::span(logits).subspan(position * vocabulary, vocabulary);
    const double total = log_sum_exp(row);
    for (const auto& [token, expected] : candidates_[position]) {
      distances.push_back(std::abs(row[token] - total - expected));
    }
  }
  const double mean =
      std::reduce(distances.begin(), distances.end()) / static_cast<double>(distances.size());
  return {.largest = std::isnan(mean) ? mean : std::ranges::max(distances), .mean = mean};
}

}  // namespace shoal::testing
