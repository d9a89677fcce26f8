// Every operation as its definition: scalar, in double precision, and with no regard for speed.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/backend/devices.h"
#include "engine/backend/host_backend.h"
#include "engine/base/error.h"
#include "engine/quant/blocks/q4_0.h"
#include "engine/quant/blocks/q8_0.h"

namespace shoal {
namespace {

using Vector = std::vector<double>;

Vector widen(const float* values, size_t count) { return {values, values + count}; }
Vector row_of(Rows rows, size_t index) { return widen(rows.row(index), rows.width); }
void store(const Vector& values, float* to) {
  std::ranges::transform(values, to, [](double value) { return static_cast<float>(value); });
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double silu(double x) { return x * logistic(x); }
double softplus(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }
double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector scaled(Vector x, double factor) {
  for (double& value : x) value *= factor;
  return x;
}

Vector rms_norm(const Vector& x, const Buffer& weights, double epsilon) {
  Vector y = scaled(x, 1 / std::sqrt(dot(x, x) / static_cast<double>(x.size()) + epsilon));
  for (size_t i = 0; i < y.size(); ++i) y[i] *= weights.as<float>()[i];
  return y;
}

Vector softmax(Vector x) {
  const double largest = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - largest);
  return scaled(x, 1 / std::reduce(x.begin(), x.end()));
}

Vector expert_scores(Vector logits, RouterScore score) {
  if (score == RouterScore::kSoftmax) return softmax(logits);
  std::ranges::transform(logits, logits.begin(), logistic);
  return logits;
}

// From the best to the worst. A tie goes to the lower expert, and a NaN comes last.
std::vector<uint32_t> ranked_experts(const Vector& scores, const Buffer* bias) {
  std::vector<uint32_t> experts(scores.size());
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::sort(experts, {}, [&](uint32_t expert) {
    const double merit = scores[expert] + (bias != nullptr ? bias->as<float>()[expert] : 0);
    return std::pair(std::isnan(merit) ? INFINITY : -merit, expert);
  });
  return experts;
}

Vector decode_row(const Matrix& matrix, uint32_t place, uint32_t row) {
  const MatrixShape& shape = matrix.shape;
  std::vector<float> values(shape.columns);
  decode(shape.type, {row_address(matrix, place, row), encoded_size(shape.type, shape.columns)},
         values);
  return {values.begin(), values.end()};
}

std::vector<Vector> multiply(const Matrix& matrix, uint32_t place,
                             const std::vector<Vector>& inputs) {
  std::vector<Vector> outputs(inputs.size(), Vector(matrix.shape.rows));
  for (uint32_t row = 0; row < matrix.shape.rows; ++row) {
    const Vector weights = decode_row(matrix, place, row);
    for (size_t i = 0; i < inputs.size(); ++i) outputs[i][row] = dot(weights, inputs[i]);
  }
  return outputs;
}

void add_swiglu(const FeedForward& weights, uint32_t place, const Vector& input, double weight,
                float* sum) {
  Vector hidden = multiply(weights.up, place, {input})[0];
  const Vector gate = multiply(weights.gate, place, {input})[0];
  for (size_t i = 0; i < hidden.size(); ++i) hidden[i] *= silu(gate[i]);
  const Vector output = multiply(weights.down, place, {hidden})[0];
  for (size_t i = 0; i < output.size(); ++i) sum[i] += static_cast<float>(weight * output[i]);
}

Vector hadamard(const Vector& x, size_t size) {
  Vector y(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    const double* run = &x[i - i % size];
    for (size_t j = 0; j < size; ++j) y[i] += std::popcount(i & j) % 2 == 0 ? run[j] : -run[j];
  }
  return scaled(y, 1 / std::sqrt(size));
}

// In floats, so that every back end can find the very same codes.
template <typename Block>
Block quantized(std::span<const float> values) {
  constexpr float kLowest = Block::kType == WeightType::kQ8_0 ? -128 : -8;
  const auto [least, most] = std::ranges::minmax(values);
  Block block{};
  block.scale = float_to_half((most > -least ? most : least) / kLowest);
  const float scale = half_to_float(block.scale);
  for (size_t i = 0; i < values.size(); ++i) {
    const float ratio = scale != 0 ? values[i] / scale : 0;
    const long code = std::lrint(std::clamp(ratio, kLowest, -kLowest - 1));
    if constexpr (Block::kType == WeightType::kQ8_0) {
      block.codes[i] = static_cast<int8_t>(code);
    } else {
      block.nibbles[i % 16] |= static_cast<uint8_t>((code + 8) << i / 16 * 4);
    }
  }
  return block;
}

// The keys or the values of one sequence: a row for each token, as GGUF would hold it.
struct CachedRows {
  const Buffer& pool;
  CacheType type;
  const Segment& segment;
  size_t width;

  template <typename T>
  T* address(uint32_t position, size_t first) const {
    const size_t row =
        size_t{segment.pages[position / kPageTokens]} * kPageTokens + position % kPageTokens;
    return reinterpret_cast<T*>(pool.as<std::byte>() + cache_bytes(type, row * width + first));
  }
  void put(uint32_t position, const float* row) const {
    using enum CacheType;
    for (size_t i = 0; i < width; i += is_quantized(type) ? kCacheBlockValues : 1) {
      if (type == kF32) *address<float>(position, i) = row[i];
      if (type == kF16) *address<Half>(position, i) = float_to_half(row[i]);
      if (type == kQ8_0) put_block<BlockQ8_0>(position, row, i);
      if (type == kQ4_0) put_block<BlockQ4_0>(position, row, i);
    }
  }
  template <typename Block>
  void put_block(uint32_t position, const float* row, size_t first) const {
    *address<Block>(position, first) = quantized<Block>({row + first, kCacheBlockValues});
  }
  Vector get(uint32_t position, size_t first, size_t count) const {
    constexpr WeightType kByCacheType[] = {WeightType::kF16, WeightType::kF32, WeightType::kQ8_0,
                                           WeightType::kQ4_0};
    std::vector<float> values(count);
    decode(kByCacheType[static_cast<size_t>(type)],
           {address<std::byte>(position, first), cache_bytes(type, count)}, values);
    return {values.begin(), values.end()};
  }
};

// One sequence's state under the delta rule: for each head, a row for each of a value's places.
struct DeltaState {
  const DeltaNetConfig& config;
  const DeltaRuleInputs& in;
  std::vector<float> values;
  size_t size = config.head_size;
  size_t key_width = config.key_heads * size;

  // All that an update needs of a row: its keys, values, alphas and betas.
  std::vector<float> token_of(size_t row) const {
    std::vector<float> token(in.mixed.row(row) + key_width, in.mixed.row(row + 1));
    token.insert(token.end(), in.alpha.row(row), in.alpha.row(row + 1));
    token.insert(token.end(), in.beta.row(row), in.beta.row(row + 1));
    return token;
  }

  Vector unit(const float* heads, size_t value_head) const {
    const size_t key_head =
        config.grouped ? value_head / config.values_per_key() : value_head % config.key_heads;
    const Vector x = widen(heads + key_head * size, size);
    return scaled(x, 1 / std::sqrt(dot(x, x) + in.epsilon));
  }

  void update(const float* token) {
    const float* alphas = token + key_width + config.value_width();
    for (size_t head = 0; head < config.value_heads; ++head) {
      const Vector key = unit(token, head);
      const double beta = logistic(alphas[config.value_heads + head]);
      const double alpha = softplus(alphas[head] + in.alpha_bias->as<float>()[head]);
      const double decay = std::exp(in.decay_rate->as<float>()[head] * alpha);
      for (size_t i = head * size; i < (head + 1) * size; ++i) {
        Vector state = scaled(widen(&values[i * size], size), decay);
        const double correction = beta * (token[key_width + i] - dot(state, key));
        for (size_t j = 0; j < size; ++j) state[j] += correction * key[j];
        store(state, &values[i * size]);
      }
    }
  }

  void read(size_t row, float* output) const {
    for (size_t head = 0; head < config.value_heads; ++head) {
      const Vector query = unit(in.mixed.row(row), head);
      Vector result(size);
      for (size_t i = 0; i < size; ++i) {
        result[i] = dot(widen(&values[(head * size + i) * size], size), query) / std::sqrt(size);
      }
      result = rms_norm(result, *in.head_norm, in.epsilon);
      for (size_t i = 0; i < size; ++i) result[i] *= silu(in.gate.row(row)[head * size + i]);
      store(result, output + head * size);
    }
  }
};

class ReferenceBackend final : public HostBackend {
 public:
  std::string name() const override { return "reference"; }
  DeviceSpeed measure_speed() override { fail("the reference back end is not for serving"); }
  void reserve_workspace(uint64_t /*bytes*/) override {}

  void load_rows(const Matrix& matrix, uint32_t place, uint32_t first_row,
                 std::span<const std::byte> blocks) override {
    std::ranges::copy(blocks, row_address(matrix, place, first_row));
  }

  void embed(const Matrix& table, uint32_t first_token, Rows output) override {
    for (uint32_t row = 0; row < output.count; ++row) {
      const uint32_t index = batch().tokens[row] - first_token;
      store(index < table.shape.rows ? decode_row(table, 0, index) : Vector(output.width),
            output.row(row));
    }
  }

  void attend(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
              const KvCache& cache, Rows output) override {
    const size_t size = config.head_size;
    const double divisor = config.scale ? 1.0 / *config.scale : std::sqrt(size);
    each_token([&](const Segment& segment, uint32_t position, uint32_t row) {
      const CachedRows cached_keys{*cache.keys, cache.key_type, segment, keys.width};
      const CachedRows cached_values{*cache.values, cache.value_type, segment, values.width};
      cached_keys.put(position, keys.row(row));
      cached_values.put(position, values.row(row));
      if (queries.count == 0) return;
      for (size_t head = 0; head < config.heads; ++head) {
        const float* query = queries.row(row) + head * (queries.width / config.heads);
        const size_t first = head / (config.heads / config.kv_heads) * size;
        Vector scores;
        for (uint32_t past = 0; past <= position; ++past) {
          scores.push_back(dot(widen(query, size), cached_keys.get(past, first, size)) / divisor);
        }
        scores = softmax(scores);
        Vector mixed(size);
        for (uint32_t past = 0; past <= position; ++past) {
          const Vector value = cached_values.get(past, first, size);
          for (size_t i = 0; i < size; ++i) mixed[i] += scores[past] * value[i];
        }
        for (size_t i = 0; config.gated && i < size; ++i) mixed[i] *= logistic(query[size + i]);
        store(mixed, output.row(row) + head * size);
      }
    });
  }

  void convolve(Rows input, const Buffer& kernel, const RecurrentCache& cache,
                Rows output) override {
    const size_t width = input.width;
    const RowHistory& places = cache.places;
    each_token([&](const Segment& segment, uint32_t position, uint32_t row) {
      const SequenceRows rows{segment, input.row(row - (position - segment.position)), places,
                              cache.conv_history->as<float>(), width};
      Vector sums(width);
      for (uint32_t past = places.window_start(position); past <= position; ++past) {
        const float* tap = kernel.as<float>() + (places.kept - (position - past)) * width;
        for (size_t i = 0; i < width; ++i) sums[i] += double{tap[i]} * rows.at(past)[i];
      }
      std::ranges::transform(sums, sums.begin(), silu);
      store(sums, output.row(row));
      if (position + 1 == segment.end()) rows.keep(width);
    });
  }

  void delta_rule(const DeltaNetConfig& config, const DeltaRuleInputs& in,
                  const RecurrentCache& cache, Rows output) override {
    const auto stored = [&](uint64_t index) {
      return cache.states->as<float>() + index * config.state_size();
    };
    DeltaState state{config, in};
    each_token([&](const Segment& segment, uint32_t position, uint32_t row) {
      const auto logged = [&](uint32_t at) {
        return cache.log->as<float>() +
               cache.places.log().in_slot(segment.slot, at) * config.log_width();
      };
      const auto take = [&](const float* token, uint32_t at) {
        state.update(token);
        if (at + 1 == segment.settled()) std::ranges::copy(state.values, stored(segment.slot));
      };
      if (position == segment.position) {
        const uint32_t first = position - segment.logged;
        state.values.assign(config.state_size(), 0);
        if (first != 0)
          std::copy_n(stored(segment.slot), config.state_size(), state.values.begin());
        for (uint32_t at = first; at < position; ++at) take(logged(at), at);
      }
      const std::vector<float> token = state.token_of(row);
      take(token.data(), position);
      state.read(row, output.row(row));
      if (position >= segment.settled()) std::ranges::copy(token, logged(position));
      for (const SnapshotPoint& point : segment.snapshots) {
        if (point.position != position + 1) continue;
        std::ranges::copy(state.values, stored(cache.places.state_of_snapshot(point.snapshot)));
      }
    });
  }

  void norm(Rows input, const Buffer& weights, float epsilon, Rows output) override {
    for (uint32_t row = 0; row < input.count; ++row) {
      store(rms_norm(row_of(input, row), weights, epsilon), output.row(row));
    }
  }

  void add_squares(Rows input, float factor, Rows sums, uint32_t column) override {
    for (uint32_t row = 0; row < input.count; ++row) {
      const Vector x = row_of(input, row);
      sums.row(row)[column] += static_cast<float>(factor * dot(x, x));
    }
  }

  void norm_by(Rows rows, Rows mean_squares, uint32_t column, const Buffer& weights,
               float epsilon) override {
    for (uint32_t row = 0; row < rows.count; ++row) {
      const double rms = std::sqrt(double{mean_squares.row(row)[column]} + epsilon);
      Vector x = row_of(rows, row);
      for (size_t i = 0; i < x.size(); ++i) x[i] *= weights.as<float>()[i] / rms;
      store(x, rows.row(row));
    }
  }

  void project(Rows input, std::span<const Projection> projections) override {
    std::vector<Vector> inputs(input.count);
    for (uint32_t row = 0; row < input.count; ++row) inputs[row] = row_of(input, row);
    for (const Projection& projection : projections) {
      std::vector<Vector> outputs = multiply(*projection.matrix, 0, inputs);
      for (uint32_t row = 0; row < input.count; ++row) {
        outputs[row].resize(projection.output.width);
        for (size_t i = 0; i < outputs[row].size(); ++i) {
          if (projection.bias != nullptr) outputs[row][i] += projection.bias->as<float>()[i];
          if (projection.accumulate) outputs[row][i] += projection.output.row(row)[i];
        }
        store(outputs[row], projection.output.row(row));
      }
    }
  }

  void rotate(const Rotation& rotation, Rows heads) override {
    const size_t pairs = rotation.angles.width / 2;
    for (uint32_t row = 0; row < heads.count; ++row) {
      const float* angles = rotation.angles.row(row);
      for (size_t head = 0; head < rotation.heads; ++head) {
        float* values = heads.row(row) + head * (heads.width / rotation.heads);
        Vector x = widen(values, rotation.head_size);
        if (rotation.norm != nullptr) x = rms_norm(x, *rotation.norm, rotation.epsilon);
        for (size_t n = 0; n < pairs; ++n) {
          double& a = x[rotation.adjacent ? 2 * n : n];
          double& b = x[rotation.adjacent ? 2 * n + 1 : n + pairs];
          std::tie(a, b) = std::pair(a * angles[n] - b * angles[pairs + n],
                                     a * angles[pairs + n] + b * angles[n]);
        }
        store(rotation.hadamard ? hadamard(x, rotation.hadamard_size()) : x, values);
      }
    }
  }

  void feed_forward(const FeedForward& weights, Rows input, const Buffer* gate, Rows sum) override {
    for (uint32_t row = 0; row < input.count; ++row) {
      const double weight = gate != nullptr ? logistic(gate->as<float>()[row]) : 1;
      add_swiglu(weights, 0, row_of(input, row), weight, sum.row(row));
    }
  }

  void route(Rows logits, const Routing& routing, const Buffer* bias, const Buffer& choices,
             const Buffer& picks) override {
    auto* choice = choices.as<ExpertChoice>();
    for (size_t row = 0; row < logits.count; ++row) {
      const Vector scores = expert_scores(row_of(logits, row), routing.score);
      std::vector<uint32_t> chosen = ranked_experts(scores, bias);
      chosen.resize(routing.used);
      double total = Routing::kSumEpsilon;
      for (const uint32_t expert : chosen) total += scores[expert];
      for (const uint32_t expert : chosen) {
        *choice++ = {expert, static_cast<float>(scores[expert] / total * routing.scale)};
        ++picks.as<uint64_t>()[expert];
      }
    }
  }

  void run_experts(const ExpertBank& bank, Rows input, uint32_t used, const Buffer& choices,
                   Rows sum) override {
    for (size_t i = 0; i < size_t{input.count} * used; ++i) {
      const ExpertChoice choice = choices.as<ExpertChoice>()[i];
      const int32_t place = bank.places->as<int32_t>()[choice.expert];
      if (place == ExpertBank::kNotHeld) continue;
      add_swiglu(bank.weights, place, row_of(input, i / used), choice.weight, sum.row(i / used));
    }
  }

 private:
  template <typename Visit>
  void each_token(Visit visit) const {
    uint32_t row = 0;
    for (const Segment& segment : batch().segments) {
      for (uint32_t i = 0; i < segment.length; ++i) visit(segment, segment.position + i, row++);
    }
  }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace shoal
