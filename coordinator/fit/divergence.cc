#include "coordinator/fit/divergence.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "engine/base/share_out.h"
#include "engine/model/footprint.h"

namespace shoal::fit {
namespace {

constexpr uint32_t kBandTokens = 4096;

// The sum of e to some logits, as that sum over e to the largest.
struct ExponentialSum {
  float largest = -std::numeric_limits<float>::infinity();
  double sum = 0;

  // Returns what sums that were relative to the old largest are to be multiplied by.
  double make_room_for(std::span<const float> logits) {
    const float before = std::exchange(largest, std::max(largest, std::ranges::max(logits)));
    const double factor = std::exp(double{before} - largest);
    sum *= factor;
    return factor;
  }
  double logarithm() const { return largest + std::log(sum); }
};

// With logits b and o, it is Σ softmax(b)·(b − o) − log Σ e^b + log Σ e^o. Each sum can be made a
// band at a time.
class RowDivergence {
 public:
  void add(std::span<const float> base, std::span<const float> other) {
    excess_ *= base_.make_room_for(base);
    other_.make_room_for(other);
    for (size_t i = 0; i < base.size(); ++i) {
      const double weight = std::exp(base[i] - base_.largest);
      base_.sum += weight;
      excess_ += weight * (base[i] - other[i]);
      other_.sum += std::exp(other[i] - other_.largest);
    }
  }

  double nats() const {
    return std::max(excess_ / base_.sum - base_.logarithm() + other_.logarithm(), 0.0);
  }

 private:
  ExponentialSum base_, other_;
  double excess_ = 0;
};

// Some tokens' rows of the output matrices, each loaded when it is first needed.
class HeadBand {
 public:
  HeadBand(Backend& backend, const ModelConfig& config, Range tokens, unsigned threads)
      : backend_(backend), config_(config), tokens_(tokens), threads_(threads) {}

  std::vector<float> logits_of(const Predictor& predictor) {
    const std::vector<float> states = predictor.states();
    const auto rows = static_cast<uint32_t>(states.size() / config_.width);
    std::vector<float> logits(size_t{rows} * tokens_.size());
    backend_.reserve_workspace(workspace_bytes(config_, {.step_tokens = rows}));
    const auto input = backend_.allocate(sizeof(float) * states.size());
    const auto output = backend_.allocate(sizeof(float) * logits.size());
    const Rows results{output.get(), rows, tokens_.size()};
    backend_.upload(std::as_bytes(std::span(states)), *input);
    backend_.project({input.get(), rows, config_.width}, {{{&matrix_of(predictor), results}}});
    backend_.scale(results, config_.scales.logits);
    backend_.download(*output, std::as_writable_bytes(std::span(logits)));
    return logits;
  }

 private:
  const Matrix& matrix_of(const Predictor& predictor) {
    Matrix& matrix = matrices_[{predictor.head, predictor.type}];
    if (matrix) return matrix;
    matrix = backend_.allocate_matrix({predictor.type, tokens_.size(), config_.width});
    backend_.load_rows(
        matrix, 0, 0,
        encode_rows(*predictor.head, predictor.type, tokens_.first, tokens_.size(), threads_));
    return matrix;
  }

  Backend& backend_;
  const ModelConfig& config_;
  Range tokens_;
  unsigned threads_;
  std::map<std::pair<const hub::SourceTensor*, WeightType>, Matrix> matrices_;
};

}  // namespace

std::vector<std::vector<double>> divergences(
    Backend& backend, const ModelConfig& config, const Predictor& base,
    std::span<const Predictor> others, unsigned threads,
    const std::function<void(uint64_t, uint64_t)>& progress) {
  std::vector<std::vector<RowDivergence>> running(others.size());
  for (uint32_t first = 0; first < config.vocabulary; first += kBandTokens) {
    const Range tokens{first, std::min(first + kBandTokens, config.vocabulary)};
    progress(first, config.vocabulary);
    HeadBand band(backend, config, tokens, threads);
    const std::vector<float> of_base = band.logits_of(base);
    for (size_t index = 0; index < others.size(); ++index) {
      const std::vector<float> of_other = band.logits_of(others[index]);
      running[index].resize(of_base.size() / tokens.size());
      share_out(running[index].size(), threads, [&](size_t row, bool /*is_caller*/) {
        running[index][row].add(std::span(of_base).subspan(row * tokens.size(), tokens.size()),
                                std::span(of_other).subspan(row * tokens.size(), tokens.size()));
      });
    }
  }
  progress(config.vocabulary, config.vocabulary);
  std::vector<std::vector<double>> all(others.size());
  for (size_t index = 0; index < others.size(); ++index) {
    for (const RowDivergence& row : running[index]) all[index].push_back(row.nats());
  }
  return all;
}

}  // namespace shoal::fit
