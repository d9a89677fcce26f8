// Every operation as its definition: scalar, in double precision, and with no regard for speed.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/backend/devices.h"
#include "engine/backend/host_backend.h"
#include "engine/backend/reference/arithmetic.h"
#include "engine/backend/reference/attention.h"
#include "engine/backend/reference/streams.h"
#include "engine/base/error.h"

namespace shoal::reference {
namespace {

Vector expert_scores(Vector logits, RouterScore score) {
  if (score == RouterScore::kSoftmax) return softmax(logits);
  for (double& x : logits)
    x = score == RouterScore::kSigmoid ? logistic(x) : std::sqrt(softplus(x));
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

// One matrix of a stack times the input, plus its row of the biases if there are any.
Vector affine(const Matrix& matrix, const Buffer* biases, uint32_t place, const Vector& input) {
  Vector output = multiply(matrix, place, {input})[0];
  if (biases == nullptr) return output;
  add_scaled(widen(biases->as<float>() + place * output.size(), output.size()), 1, output);
  return output;
}

void add_network(const FeedForward& weights, uint32_t place, const Vector& input, double weight,
                 float* sum) {
  const auto [limit, sharpness, offset] = weights.activation;
  const Vector gates = affine(weights.gate, weights.gate_bias.get(), place, input);
  Vector hidden = affine(weights.up, weights.up_bias.get(), place, input);
  for (size_t i = 0; i < hidden.size(); ++i) {
    const double gate = std::min<double>(gates[i], limit);
    hidden[i] =
        gate * logistic(sharpness * gate) * (std::clamp<double>(hidden[i], -limit, limit) + offset);
  }
  const Vector output = affine(weights.down, weights.down_bias.get(), place, hidden);
  for (size_t i = 0; i < output.size(); ++i) sum[i] += static_cast<float>(weight * output[i]);
}

void write_choices(const Vector& scores, std::span<const uint32_t> chosen, float scale,
                   ExpertChoice* choice, const Buffer& picks) {
  double total = Routing::kSumEpsilon;
  for (const uint32_t expert : chosen) total += scores[expert];
  for (const uint32_t expert : chosen) {
    *choice++ = {expert, static_cast<float>(scores[expert] / total * scale)};
    ++picks.as<uint64_t>()[expert];
  }
}

Vector hadamard(const Vector& x, size_t size) {
  Vector y(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    const double* run = &x[i - i % size];
    for (size_t j = 0; j < size; ++j) y[i] += std::popcount(i & j) % 2 == 0 ? run[j] : -run[j];
  }
  return scaled(y, 1 / std::sqrt(size));
}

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
    return scaled(x, 1 / std::sqrt(dot(x, x) + DeltaNetConfig::kLengthEpsilon));
  }

  double decay(const float* alphas, size_t head, size_t channel) const {
    const size_t index = config.decays_by_channel ? head * size + channel : head;
    const double alpha = double{alphas[index]} + in.alpha_bias->as<float>()[index];
    const double rate = in.decay_rate->as<float>()[head];
    return std::exp(config.least_log_decay ? *config.least_log_decay * logistic(-rate * alpha)
                                           : rate * softplus(alpha));
  }

  void update(const float* token) {
    const float* alphas = token + key_width + config.value_width();
    for (size_t head = 0; head < config.value_heads; ++head) {
      const Vector key = unit(token, head);
      const double beta = logistic(alphas[config.decays() + head]);
      Vector decays(size);
      for (size_t j = 0; j < size; ++j) decays[j] = decay(alphas, head, j);
      for (size_t i = head * size; i < (head + 1) * size; ++i) {
        Vector state = widen(&values[i * size], size);
        for (size_t j = 0; j < size; ++j) state[j] *= decays[j];
        add_scaled(key, beta * (token[key_width + i] - dot(state, key)), state);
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
      result = rms_norm(result, in.head_norm->as<float>(), in.epsilon);
      const auto gate = config.gate == GateFunction::kSilu ? silu : logistic;
      for (size_t i = 0; i < size; ++i) result[i] *= gate(in.gate.row(row)[head * size + i]);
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
              const KvCache& cache, const Buffer* sinks, Rows output) override {
    reference::attend(batch(), config, queries, keys, values, cache, sinks, output);
  }
  void record(Rows rows, const Records& records) override {
    reference::record(batch(), rows, records);
  }
  void pool(const Pooling& pooling, const PoolInputs& inputs, Rows output) override {
    reference::pool(batch(), pooling, inputs, output);
  }
  void pick(const Picking& picking, Rows queries, Rows head_weights, const Records& keys,
            const Buffer& picks) override {
    reference::pick(batch(), picking, queries, head_weights, keys, picks);
  }
  void attend_both_ways(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
                        Rows output) override {
    reference::attend_both_ways(batch(), config, queries, keys, values, output);
  }

  void attend_within(const AttentionConfig& config, Rows queries, const Reach& reach,
                     Rows output) override {
    reference::attend_within(batch(), config, queries, reach, output);
  }

  void convolve(Rows input, const Convolution& convolution, Rows output) override {
    const size_t width = input.width;
    const Recent recent{input, convolution.history};
    each_token(batch(), [&](const Segment& segment, uint32_t position, uint32_t row) {
      const SequenceRows rows = rows_of(recent, segment, row - (position - segment.position));
      Vector sums(width);
      for (uint32_t tap = 0; tap < convolution.taps(); ++tap) {
        const uint32_t back = (convolution.taps() - 1 - tap) * convolution.dilation;
        const float* weights = convolution.kernel->as<float>() + tap * width;
        for (size_t i = 0; back <= position && i < width; ++i) {
          sums[i] += double{weights[i]} * rows.at(position - back)[i];
        }
      }
      std::ranges::transform(sums, sums.begin(), reference::silu);
      store(sums, output.row(row) + convolution.first_column);
    });
    remember(recent);
  }

  void delta_rule(const DeltaNetConfig& config, const DeltaRuleInputs& in,
                  const RecurrentCache& cache, Rows output) override {
    const auto stored = [&](uint64_t index) {
      return cache.states->as<float>() + index * config.state_size();
    };
    DeltaState state{config, in};
    each_token(batch(), [&](const Segment& segment, uint32_t position, uint32_t row) {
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
      store(rms_norm(row_of(input, row), weights.as<float>(), epsilon), output.row(row));
    }
  }

  void layer_norm(Rows rows, const Buffer& weights, const Buffer& biases, float epsilon) override {
    for (uint32_t row = 0; row < rows.count; ++row) {
      Vector x = row_of(rows, row);
      add_scaled(Vector(x.size(), 1), -std::reduce(x.begin(), x.end()) / rows.width, x);
      x = rms_norm(x, weights.as<float>(), epsilon);
      add_scaled(widen(biases.as<float>(), x.size()), 1, x);
      store(x, rows.row(row));
    }
  }

  void silu(Rows rows, float factor) override {
    for (float& value : std::span(rows.row(0), rows.row(rows.count))) {
      value = static_cast<float>(reference::silu(double{factor} * value));
    }
  }

  void gelu(Rows rows) override {
    for (float& value : std::span(rows.row(0), rows.row(rows.count))) {
      value = static_cast<float>(value * std::erfc(-value / std::numbers::sqrt2) / 2);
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

  void project_groups(Rows input, const Matrix& matrix, Rows output) override {
    const size_t columns = matrix.shape.columns;
    const uint32_t group_rows = output.width / (input.width / columns);
    for (uint32_t index = 0; index < output.width; ++index) {
      const Vector weights = decode_row(matrix, 0, index);
      for (uint32_t row = 0; row < input.count; ++row) {
        const Vector group = widen(input.row(row) + index / group_rows * columns, columns);
        output.row(row)[index] = static_cast<float>(dot(weights, group));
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
        if (rotation.norm != nullptr) x = rms_norm(x, rotation.norm->as<float>(), rotation.epsilon);
        if (rotation.norms_without_weights) x = rms_norm(x, nullptr, rotation.epsilon);
        for (size_t n = 0; n < pairs; ++n) {
          double& a = x[rotation.first + (rotation.adjacent ? 2 * n : n)];
          double& b = x[rotation.first + (rotation.adjacent ? 2 * n + 1 : n + pairs)];
          const double sine = rotation.backwards ? -angles[pairs + n] : angles[pairs + n];
          std::tie(a, b) = std::pair(a * angles[n] - b * sine, a * sine + b * angles[n]);
        }
        store(rotation.hadamard ? hadamard(x, rotation.hadamard_size()) : x, values);
      }
    }
  }

  void feed_forward(const FeedForward& weights, Rows input, const Buffer* gate, Rows sum) override {
    for (uint32_t row = 0; row < input.count; ++row) {
      const double weight = gate != nullptr ? logistic(gate->as<float>()[row]) : 1;
      add_network(weights, 0, row_of(input, row), weight, sum.row(row));
    }
  }

  void route(Rows logits, const Routing& routing, const Buffer* bias, const Buffer& choices,
             const Buffer& picks) override {
    for (size_t row = 0; row < logits.count; ++row) {
      const Vector scores = expert_scores(row_of(logits, row), routing.score);
      const std::vector<uint32_t> ranked = ranked_experts(scores, bias);
      write_choices(scores, std::span(ranked).first(routing.used), routing.scale,
                    choices.as<ExpertChoice>() + row * routing.used, picks);
    }
  }

  void route_by_token(Rows logits, const Routing& routing, const Buffer& table,
                      const Buffer& choices, const Buffer& picks) override {
    const size_t used = routing.used;
    for (size_t row = 0; row < logits.count; ++row) {
      write_choices(expert_scores(row_of(logits, row), routing.score),
                    {table.as<uint32_t>() + batch().tokens[row] * used, used}, routing.scale,
                    choices.as<ExpertChoice>() + row * used, picks);
    }
  }

  void run_experts(const ExpertBank& bank, Rows input, uint32_t used, const Buffer& choices,
                   Rows sum) override {
    for (size_t i = 0; i < size_t{input.count} * used; ++i) {
      const ExpertChoice choice = choices.as<ExpertChoice>()[i];
      const int32_t place = bank.places->as<int32_t>()[choice.expert];
      if (place == ExpertBank::kNotHeld) continue;
      add_network(bank.weights, place, row_of(input, i / used), choice.weight, sum.row(i / used));
    }
  }

  void norm_streams(Rows streams, uint32_t count, const Buffer& weights, float epsilon,
                    Rows output) override {
    reference::norm_streams(streams, count, weights, epsilon, output);
  }
  void read_gated(Rows streams, Rows gates, Rows write_weights, Rows output) override {
    reference::read_gated(streams, gates, write_weights, output);
  }
  void read_balanced(Rows streams, const StreamBalance& balance, Rows write_weights,
                     Rows output) override {
    reference::read_balanced(streams, balance, write_weights, output);
  }
  void write_streams(Rows update, Rows weights, Rows streams) override {
    reference::write_streams(update, weights, streams);
  }
  void weigh_by_match(Rows keys, Rows queries, Rows value, Rows output) override {
    reference::weigh_by_match(keys, queries, value, output);
  }
};

}  // namespace
}  // namespace shoal::reference

namespace shoal {

std::unique_ptr<Backend> make_reference_backend() {
  return std::make_unique<reference::ReferenceBackend>();
}

}  // namespace shoal
