#include "engine/backend/cpu/products.h"

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "engine/backend/cpu/scalar_math.h"
#include "engine/backend/cpu/tiles.h"
#include "engine/backend/host_backend.h"

namespace shoal::cpu {
namespace {

constexpr size_t kMaxProjections = 6;

// Rows of activations, in the form that one type's kernel takes.
struct Operand {
  WeightType type{};
  MatrixKernels kernels{};
  const std::byte* first = nullptr;
  size_t stride = 0;
  ptrdiff_t remainders = 0;  // how far on a row's rounded remainder lies; zero if there is none

  const std::byte* row(size_t index) const { return first + index * stride; }
};

Operand prepare(Context& context, WeightType type, const float* values, size_t rows,
                uint32_t width) {
  const MatrixKernels kernels = context.kernels.matrix(type);
  if (kernels.quantize == nullptr) {
    return {type, kernels, reinterpret_cast<const std::byte*>(values), width * sizeof(float)};
  }
  const size_t stride = size_t{width} / kernels.block_values * kernels.quantized_block_bytes;
  std::byte* blocks = context.take<std::byte>(rows * stride).data();
  if (context.observer == nullptr) {
    context.each_row(rows, width, [&](size_t row) {
      kernels.quantize(values + row * width, width, blocks + row * stride);
    });
    return {type, kernels, blocks, stride};
  }
  std::byte* remainders = context.take<std::byte>(rows * stride).data();
  context.each_row(rows, width, [&](size_t row) {
    const std::span<const float> own(values + row * width, width);
    std::vector<float> part(width);
    rounding_remainders(own, kernels.block_values, part);
    kernels.quantize(part.data(), width, remainders + row * stride);
    std::ranges::transform(own, part, part.begin(), std::minus());
    kernels.quantize(part.data(), width, blocks + row * stride);
  });
  return {type, kernels, blocks, stride, remainders - blocks};
}

// Reuses an earlier operand of the same type.
Operand prepare(Context& context, const Matrix& matrix, Rows input,
                std::span<const Operand> earlier) {
  const auto same = std::ranges::find(earlier, matrix.shape.type, &Operand::type);
  if (same != earlier.end()) return *same;
  return prepare(context, matrix.shape.type, input.row(0), input.count, input.width);
}

Band band_of(const Matrix& matrix, uint32_t place, uint32_t first_row) {
  const MatrixShape& shape = matrix.shape;
  const std::byte* start = row_address(matrix, place, 0);
  const size_t row_bytes = encoded_size(shape.type, shape.columns);
  Band band{.first_row = first_row,
            .rows = std::min(kProductRows, shape.rows - first_row),
            .columns = shape.columns};
  for (uint32_t i = 0, row = 0; i < kStreams; ++i, row += kTileRows) {
    band.tiles[i] =
        start + tile_position(first_row + (row < band.rows ? row : 0), shape.rows) * row_bytes;
  }
  return band;
}

// `input_row(t)` says which row of the operand token t is, and `output(t)` where its results go.
template <typename InputRow, typename Output>
void multiply(const Band& band, const Band& next, const Operand& operand, uint32_t tokens,
              InputRow input_row, Output output, bool accumulate) {
  std::array<const std::byte*, kMaxProductTokens> inputs;
  std::array<float*, kMaxProductTokens> outputs;
  for (uint32_t first = 0; first < tokens; first += kMaxProductTokens) {
    const uint32_t count = std::min(kMaxProductTokens, tokens - first);
    for (uint32_t t = 0; t < count; ++t) {
      inputs[t] = operand.row(input_row(first + t));
      outputs[t] = output(first + t);
    }
    operand.kernels.multiply({band, first + count == tokens ? next : band, count, inputs.data(),
                              outputs.data(), accumulate});
    if (operand.remainders == 0) continue;
    for (uint32_t t = 0; t < count; ++t) inputs[t] += operand.remainders;
    operand.kernels.multiply({band, next, count, inputs.data(), outputs.data(), true});
  }
}

// A token's visit to a feed-forward network.
struct Visit {
  uint32_t place;
  uint32_t row;
  float weight;
};

// Consecutive visits to the same network.
struct Party {
  uint32_t first;
  uint32_t count;
};

std::span<const Party> find_parties(Context& context, std::span<const Visit> visits) {
  const std::span<Party> parties = context.take<Party>(visits.size());
  size_t count = 0;
  for (uint32_t i = 0; i < visits.size(); ++i) {
    if (i == 0 || visits[i].place != visits[i - 1].place) parties[count++] = {i, 0};
    ++parties[count - 1].count;
  }
  return parties.first(count);
}

// A band's part of one matrix's biases, if the stack has any. The weights drive them out of the
// caches between tokens, so make this before the band's product, during which they are fetched.
class BandBias {
 public:
  BandBias(const Buffer* biases, const Matrix& stack, uint32_t place, const Band& band)
      : rows_(band.rows) {
    if (biases == nullptr) return;
    values_ = biases->as<float>() + size_t{place} * stack.shape.rows + band.first_row;
    for (uint32_t row = 0; row < rows_; row += kLineFloats) __builtin_prefetch(values_ + row, 0, 2);
  }

  void add(const Context& context, float factor, float* to) const {
    if (values_ != nullptr) context.kernels.add_scaled(values_, factor, rows_, to);
  }

 private:
  const float* values_ = nullptr;
  uint32_t rows_;
};

// A row of hidden values for each visit, times its weight.
const float* expand(Context& context, const FeedForward& weights, Rows input,
                    std::span<const Visit> visits, std::span<const Party> parties) {
  const Operand for_gate = prepare(context, weights.gate, input, {});
  const Operand for_up = prepare(context, weights.up, input, {&for_gate, 1});
  const uint32_t width = weights.gate.shape.rows;
  float* hidden = context.take<float>(visits.size() * width).data();
  const uint32_t bands = ceil_div(width, kProductRows);
  const size_t tasks = parties.size() * bands;
  const auto band_for = [&](const Matrix& matrix, size_t task) {
    return band_of(matrix, visits[parties[task / bands].first].place, task % bands * kProductRows);
  };
  context.pool.run(tasks, [&](size_t task) {
    const Party party = parties[task / bands];
    const Band gate = band_for(weights.gate, task);
    const Band up = band_for(weights.up, task);
    const Band next = band_for(weights.gate, std::min(task + 1, tasks - 1));
    const uint32_t place = visits[party.first].place;
    const BandBias gate_bias(weights.gate_bias.get(), weights.gate, place, gate);
    const BandBias up_bias(weights.up_bias.get(), weights.up, place, up);
    alignas(64) float gates[kMaxProductTokens][kProductRows];
    alignas(64) float ups[kMaxProductTokens][kProductRows];
    for (size_t first = party.first, end = first + party.count; first < end;
         first += kMaxProductTokens) {
      const auto count = static_cast<uint32_t>(std::min<size_t>(kMaxProductTokens, end - first));
      const auto row = [&](uint32_t t) { return visits[first + t].row; };
      multiply(gate, up, for_gate, count, row, [&](uint32_t t) { return gates[t]; }, false);
      multiply(
          up, first + count == end ? next : gate, for_up, count, row,
          [&](uint32_t t) { return ups[t]; }, false);
      for (uint32_t t = 0; t < count; ++t) {
        gate_bias.add(context, 1, gates[t]);
        up_bias.add(context, 1, ups[t]);
        context.kernels.activate(weights.activation, gates[t], ups[t], gate.rows,
                                 visits[first + t].weight,
                                 hidden + (first + t) * width + gate.first_row);
      }
    }
  });
  return hidden;
}

// How many rows of each network's last matrix a task takes. An expert's rows may be short, and then
// it takes many of them to make a good stream. Any more would only leave a thread idle at the end.
uint32_t rows_for_task(const MatrixShape& down, size_t networks, unsigned threads) {
  constexpr size_t kStreamBytes = 96 << 10;
  if (networks == 1) return kProductRows;
  const auto for_stream =
      static_cast<uint32_t>(kStreamBytes / encoded_size(down.type, down.columns));
  return round_up(std::clamp(for_stream, 1U, ceil_div(down.rows, 2 * threads)), kProductRows);
}

// `visits` is sorted by place. A task owns some columns of `sum` and goes through the networks in
// order, so no two threads add to one value and the order of the additions is fixed.
void contract(Context& context, const FeedForward& weights, const float* hidden,
              std::span<const Visit> visits, std::span<const Party> parties, float* sum) {
  const MatrixShape& shape = weights.down.shape;
  const auto sum_for = [&](const Visit& visit) { return sum + size_t{visit.row} * shape.rows; };
  const Operand for_down = prepare(context, shape.type, hidden, visits.size(), shape.columns);
  const uint32_t band_rows = rows_for_task(shape, parties.size(), context.pool.threads());
  context.pool.run(ceil_div(shape.rows, band_rows), [&](size_t task) {
    const auto begin = static_cast<uint32_t>(task * band_rows);
    const uint32_t end = std::min(begin + band_rows, shape.rows);
    const auto place = [&](size_t party) { return visits[parties[party].first].place; };
    Band band = band_of(weights.down, place(0), begin);
    for (size_t i = 0; i < parties.size();) {
      const Party party = parties[i];
      const BandBias bias(weights.down_bias.get(), weights.down, place(i), band);
      // After these rows of the last network come the next task's rows of the first.
      uint32_t next_row = band.first_row + kProductRows;
      if (next_row >= end) next_row = ++i < parties.size() ? begin : end % shape.rows;
      const Band next = band_of(weights.down, place(i % parties.size()), next_row);
      multiply(
          band, next, for_down, party.count, [&](uint32_t t) { return party.first + t; },
          [&](uint32_t t) { return sum_for(visits[party.first + t]) + band.first_row; }, true);
      for (uint32_t t = 0; t < party.count; ++t) {
        const Visit& visit = visits[party.first + t];
        bias.add(context, visit.weight, sum_for(visit) + band.first_row);
      }
      band = next;
    }
  });
}

class OwnRows final : public Buffer {
 public:
  explicit OwnRows(size_t floats) : values_(std::make_unique<float[]>(floats)) {}
  void* address() const override { return values_.get(); }

 private:
  std::unique_ptr<float[]> values_;
};

// For visits to one network, whose hidden values and results are shown before they are weighted.
void run_watched(Context context, const FeedForward& weights, Rows input,
                 std::span<const Visit> visits, Rows sum) {
  const uint32_t place = visits.front().place;
  const Party all{0, static_cast<uint32_t>(visits.size())};
  // Only its own rows are to be rounded.
  OwnRows own(visits.size() * input.width);
  const Rows gathered{&own, all.count, input.width};
  std::vector<Visit> plain;
  for (uint32_t row = 0; row < all.count; ++row) {
    std::copy_n(input.row(visits[row].row), input.width, gathered.row(row));
    plain.push_back({place, row, 1});
  }
  const float* hidden = expand(context, weights, gathered, plain, {&all, 1});
  std::vector<float> results(visits.size() * sum.width);
  contract(context, weights, hidden, plain, {&all, 1}, results.data());

  Observer& observer = *context.observer;
  const size_t hidden_width = weights.down.shape.columns;
  for (size_t i = 0; i < visits.size(); ++i) {
    const auto [unused, row, weight] = visits[i];
    const std::span<const float> result(&results[i * sum.width], sum.width);
    observer.saw_input(weights.gate, place, {input.row(row), input.width});
    observer.saw_input(weights.up, place, {input.row(row), input.width});
    observer.saw_input(weights.down, place, {hidden + i * hidden_width, hidden_width});
    observer.saw_result(weights.down, place, weight, result);
    context.kernels.add_scaled(result.data(), weight, sum.width, sum.row(row));
  }
}

void run_networks(Context& context, const FeedForward& weights, Rows input,
                  std::span<const Visit> visits, Rows sum) {
  const std::span<const Party> parties = find_parties(context, visits);
  if (!context.is_watched()) {
    const float* hidden = expand(context, weights, input, visits, parties);
    return contract(context, weights, hidden, visits, parties, sum.row(0));
  }
  for (const Party party : parties) {
    run_watched(context, weights, input, visits.subspan(party.first, party.count), sum);
  }
}

// A row of input is one or more groups, each as wide as the matrix.
void show_inputs(const Context& context, const Matrix& matrix, Rows input) {
  if (!context.is_watched()) return;
  const size_t columns = matrix.shape.columns;
  for (uint32_t row = 0; row < input.count; ++row) {
    for (uint32_t group = 0; group < input.width / columns; ++group) {
      context.observer->saw_input(matrix, group, {input.row(row) + group * columns, columns});
    }
  }
}

}  // namespace

std::byte* tile_address(const Matrix& matrix, uint32_t place, uint32_t row) {
  return row_address(matrix, place, tile_position(row, matrix.shape.rows));
}

void project(Context context, Rows input, std::span<const Projection> projections) {
  invariant(projections.size() <= kMaxProjections, "a layer projects its input six ways at most");
  std::array<Operand, kMaxProjections> operands;
  std::array<size_t, kMaxProjections + 1> first_task{};
  for (size_t i = 0; i < projections.size(); ++i) {
    const Matrix& matrix = *projections[i].matrix;
    show_inputs(context, matrix, input);
    operands[i] = prepare(context, matrix, input, {operands.data(), i});
    first_task[i + 1] = first_task[i] + ceil_div(projections[i].output.width, kProductRows);
  }
  const size_t tasks = first_task[projections.size()];
  const auto owner = [&](size_t task) {
    return std::ranges::find_if(first_task, [task](size_t first) { return first > task; }) -
           first_task.begin() - 1;
  };
  const auto band_for = [&](size_t task) {
    const Projection& projection = projections[owner(task)];
    Band band = band_of(*projection.matrix, 0, (task - first_task[owner(task)]) * kProductRows);
    band.rows = std::min(band.rows, projection.output.width - band.first_row);
    return band;
  };
  context.pool.run(tasks, [&](size_t task) {
    const Projection& projection = projections[owner(task)];
    const Band band = band_for(task);
    const BandBias bias(projection.bias, *projection.matrix, 0, band);
    const auto output = [&](uint32_t t) { return projection.output.row(t) + band.first_row; };
    multiply(band, band_for(std::min(task + 1, tasks - 1)), operands[owner(task)], input.count,
             std::identity(), output, projection.accumulate);
    for (uint32_t t = 0; t < input.count; ++t) bias.add(context, 1, output(t));
  });
}

void project_groups(Context context, Rows input, const Matrix& matrix, Rows output) {
  const MatrixShape& shape = matrix.shape;
  show_inputs(context, matrix, input);
  const uint32_t groups = input.width / shape.columns;
  const uint32_t group_rows = shape.rows / groups;
  const uint32_t bands = ceil_div(group_rows, kProductRows);
  const size_t tasks = size_t{groups} * bands;
  const Operand operand =
      prepare(context, shape.type, input.row(0), size_t{input.count} * groups, shape.columns);
  const auto band_for = [&](size_t task) {
    const auto first = static_cast<uint32_t>(task % bands * kProductRows);
    Band band = band_of(matrix, 0, task / bands * group_rows + first);
    band.rows = std::min(band.rows, group_rows - first);
    return band;
  };
  context.pool.run(tasks, [&](size_t task) {
    const Band band = band_for(task);
    multiply(
        band, band_for(std::min(task + 1, tasks - 1)), operand, input.count,
        [&](size_t t) { return t * groups + task / bands; },
        [&](size_t t) { return output.row(t) + band.first_row; }, false);
  });
}

void feed_forward(Context context, const FeedForward& weights, Rows input, const Buffer* gate,
                  Rows sum) {
  const std::span<Visit> visits = context.take<Visit>(input.count);
  for (uint32_t row = 0; row < input.count; ++row) {
    visits[row] = {0, row, gate != nullptr ? logistic(gate->as<float>()[row]) : 1};
  }
  run_networks(context, weights, input, visits, sum);
}

void run_experts(Context context, const ExpertBank& bank, Rows input,
                 std::span<const ExpertChoice> choices, Rows sum) {
  // A counting sort by place.
  const int32_t* places = bank.places->as<int32_t>();
  const std::span<uint32_t> starts = context.take<uint32_t>(bank.weights.gate.shape.stacked + 1);
  std::ranges::fill(starts, 0);
  for (const ExpertChoice& choice : choices) {
    if (places[choice.expert] != ExpertBank::kNotHeld) ++starts[places[choice.expert] + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const std::span<Visit> visits = context.take<Visit>(starts.back());
  const size_t used = choices.size() / input.count;
  for (size_t i = 0; i < choices.size(); ++i) {
    const int32_t place = places[choices[i].expert];
    if (place == ExpertBank::kNotHeld) continue;
    visits[starts[place]++] = {static_cast<uint32_t>(place), static_cast<uint32_t>(i / used),
                               choices[i].weight};
  }
  if (!visits.empty()) run_networks(context, bank.weights, input, visits, sum);
}

}  // namespace shoal::cpu
