#include "engine/backend/reference/attention.h"

#include <utility>

#include "engine/backend/host_backend.h"
#include "engine/backend/reference/arithmetic.h"

namespace shoal::reference {
namespace {

// The keys and the values that one token attends to, each with all its heads.
struct Context {
  std::vector<Vector> keys, values;
};

void attend_to(const Context& context, const AttentionConfig& config, const float* queries,
               const Buffer* sinks, float* output) {
  const size_t size = config.head_size;
  const double scale = config.scale ? *config.scale : 1 / std::sqrt(size);
  for (size_t head = 0; head < config.heads; ++head) {
    const float* query = queries + head * (config.gated_query_width() / config.heads);
    const size_t first = head / (config.heads / config.kv_heads) * size;
    Vector scores;
    for (const Vector& key : context.keys) {
      scores.push_back(scale * std::inner_product(query, query + size, &key[first], 0.0));
    }
    if (sinks != nullptr) scores.push_back(sinks->as<float>()[head]);
    scores = softmax(scores);
    Vector mixed(size);
    for (size_t past = 0; past < context.values.size(); ++past) {
      for (size_t i = 0; i < size; ++i) mixed[i] += scores[past] * context.values[past][first + i];
    }
    for (size_t i = 0; config.gated && i < size; ++i) mixed[i] *= logistic(query[size + i]);
    store(mixed, output + head * size);
  }
}

Vector read(const Records& records, const Segment& segment, uint32_t record) {
  return decode_cached(records.type, record_address(records, segment, record), records.shape.width);
}

// The row at `past`, for the token at `position` and `row`.
Vector read(const Recent& rows, const Segment& segment, uint32_t position, uint32_t row,
            uint32_t past) {
  return widen(rows_of(rows, segment, row - (position - segment.position)).at(past),
               rows.own.width);
}

// The records that a token attends to, of those that it sees.
std::vector<uint32_t> records_in_reach(const Reach& reach, uint32_t visible, size_t row) {
  const uint32_t budget = reach.picking.budget;
  const uint32_t each = reach.picking.records;
  std::vector<uint32_t> all(visible);
  std::iota(all.begin(), all.end(), 0);
  if (budget == 0 || visible / each <= budget) return all;
  const std::span picks(reach.picks->as<uint32_t>() + row * budget, budget);
  std::erase_if(all, [&](uint32_t record) {
    return record / each < visible / each && std::ranges::count(picks, record / each) == 0;
  });
  return all;
}

}  // namespace

void attend(const Batch& batch, const AttentionConfig& config, Rows queries, Rows keys, Rows values,
            const KvCache& cache, const Buffer* sinks, Rows output) {
  const RecordShape shape{keys.width};
  Context context;
  each_token(batch, [&](const Segment& segment, uint32_t position, uint32_t row) {
    const auto cache_and_read = [&](const Buffer& pool, CacheType type, Rows own,
                                    std::vector<Vector>& seen) {
      const auto address = [&](uint32_t at) {
        return pool.as<std::byte>() +
               shape.place(segment.pages.data(), at) * cache_bytes(type, own.width);
      };
      encode_cached(type, {own.row(row), own.width}, address(position));
      if (position == segment.position) seen.clear();
      while (queries.count != 0 && seen.size() <= position) {
        seen.push_back(decode_cached(type, address(seen.size()), own.width));
      }
    };
    cache_and_read(*cache.keys, cache.key_type, keys, context.keys);
    cache_and_read(*cache.values, cache.value_type, values, context.values);
    if (queries.count != 0) attend_to(context, config, queries.row(row), sinks, output.row(row));
  });
}

void attend_both_ways(const Batch& batch, const AttentionConfig& config, Rows queries, Rows keys,
                      Rows values, Rows output) {
  const size_t size = config.head_size;
  const auto attend_from = [&](Range text, uint32_t row, size_t head) {
    const size_t shared = head / (config.heads / config.kv_heads) * size;
    const Vector query = widen(queries.row(row) + head * size, size);
    Vector scores;
    for (uint32_t other = text.first; other < text.end; ++other) {
      scores.push_back(config.score_scale() * dot(query, widen(keys.row(other) + shared, size)));
    }
    Vector sum(size);
    for (uint32_t other = text.first; const double weight : softmax(scores)) {
      add_scaled(widen(values.row(other++) + shared, size), weight, sum);
    }
    store(sum, output.row(row) + head * size);
  };
  for (Range text; const Segment& segment : batch.segments) {
    text = {text.end, text.end + segment.length};
    for (uint32_t row = text.first; row < text.end; ++row) {
      for (size_t head = 0; head < config.heads; ++head) attend_from(text, row, head);
    }
  }
}

void record(const Batch& batch, Rows rows, const Records& records) {
  each_token(batch, [&](const Segment& segment, uint32_t position, uint32_t row) {
    if (!records.shape.ends_at(position)) return;
    encode_cached(records.type, {rows.row(row), rows.width},
                  record_address(records, segment, position / records.shape.period));
  });
}

void pool(const Batch& batch, const Pooling& pooling, const PoolInputs& inputs, Rows output) {
  const uint32_t width = pooling.record.width;
  const uint32_t period = pooling.record.period;
  each_token(batch, [&](const Segment& segment, uint32_t position, uint32_t row) {
    Vector sums(width);
    Vector totals(width);
    const uint32_t tokens =
        pooling.record.ends_at(position) ? std::min(pooling.tokens(), position + 1) : 0;
    for (uint32_t back = 0; back < tokens; ++back) {
      const uint32_t past = position - back;
      const size_t half = pooling.overlaps && back < period ? width : 0;
      const Vector values = read(inputs.values, segment, position, row, past);
      Vector gates(values.size());
      if (inputs.gates) {
        gates = read(inputs.gates, segment, position, row, past);
        add_scaled(
            widen(inputs.place_biases->as<float>() + past % period * gates.size(), gates.size()), 1,
            gates);
      }
      for (size_t i = 0; i < width; ++i) {
        totals[i] += std::exp(gates[half + i]);
        sums[i] += std::exp(gates[half + i]) * values[half + i];
      }
    }
    for (size_t i = 0; tokens != 0 && i < width; ++i) sums[i] /= totals[i];
    store(sums, output.row(row));
  });
}

void pick(const Batch& batch, const Picking& picking, Rows queries, Rows head_weights,
          const Records& keys, const Buffer& picks) {
  const size_t size = keys.shape.width;
  each_token(batch, [&](const Segment& segment, uint32_t position, uint32_t row) {
    std::vector<std::pair<double, uint32_t>> ranked;
    for (uint32_t pool = 0; pool < keys.shape.visible_at(position); ++pool) {
      const Vector key = read(keys, segment, pool);
      double score = 0;
      for (size_t head = 0; head < queries.width / size; ++head) {
        const double weight = head_weights.width != 0 ? head_weights.row(row)[head] : 1;
        score += weight * std::max(dot(widen(queries.row(row) + head * size, size), key), 0.0);
      }
      ranked.emplace_back(std::isnan(score) ? INFINITY : -score, pool);
    }
    if (ranked.size() <= picking.budget) return;
    std::ranges::sort(ranked);
    const std::span best(picks.as<uint32_t>() + size_t{row} * picking.budget, picking.budget);
    for (size_t place = 0; place < best.size(); ++place) best[place] = ranked[place].second;
    std::ranges::sort(best);
  });
}

void attend_within(const Batch& batch, const AttentionConfig& config, Rows queries,
                   const Reach& reach, Rows output) {
  each_token(batch, [&](const Segment& segment, uint32_t position, uint32_t row) {
    Context context;
    if (reach.window_keys) {
      const uint32_t first = reach.window_keys.earlier->places.window_start(position);
      for (uint32_t past = first; past <= position; ++past) {
        context.keys.push_back(read(reach.window_keys, segment, position, row, past));
        context.values.push_back(read(reach.window_values, segment, position, row, past));
      }
    }
    if (reach.keys != nullptr) {
      for (const uint32_t record :
           records_in_reach(reach, reach.keys->shape.visible_at(position), row)) {
        context.keys.push_back(read(*reach.keys, segment, record));
        context.values.push_back(read(*reach.values, segment, record));
      }
    }
    attend_to(context, config, queries.row(row), reach.sinks, output.row(row));
  });
}

}  // namespace shoal::reference
