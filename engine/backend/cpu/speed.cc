#include "engine/backend/cpu/speed.h"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace shoal::cpu {
namespace {

constexpr uint32_t kWidth = 2048;
// 170 MB of Q4_K: past any cache that a core can reach.
constexpr uint32_t kLargeRows = 144 << 10;

// The median of several tries of `work`, which does `amount` each time.
template <typename Work>
double per_second(double amount, const Work& work) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(70);
  std::vector<double> seconds;
  while (seconds.size() < 3 || Clock::now() < deadline) {
    const auto start = Clock::now();
    work();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return amount / seconds[seconds.size() / 2];
}

// The operations take as long whatever the values are, so those of untouched buffers will do.
class Bench {
 public:
  explicit Bench(Backend& backend) : backend_(backend) { backend.reserve_workspace(10 << 20); }

  // Written to, or every page would be the system's one page of zeros.
  Matrix matrix(uint32_t rows) const {
    Matrix made = backend_.allocate_matrix({WeightType::kQ4_K, rows, kWidth});
    std::fill_n(made.storage->as<std::byte>(), bytes(made), std::byte{0x11});
    return made;
  }

  static size_t bytes(const Matrix& matrix) {
    return encoded_size(matrix.shape.type, size_t{matrix.shape.rows} * kWidth);
  }

  double projections_per_second(const Matrix& matrix, uint32_t tokens) {
    const Rows input = rows(tokens, kWidth);
    const Projection projection{&matrix, rows(tokens, matrix.shape.rows)};
    return per_second(1, [&] { backend_.project(input, {&projection, 1}); });
  }

  double attention_multiply_adds_per_second() {
    constexpr AttentionConfig kShape{.heads = 16, .kv_heads = 2, .head_size = 256};
    constexpr uint32_t kTokens = 32;
    constexpr uint32_t kContext = 1024;
    Batch batch{std::vector<Token>(kTokens), {{.position = kContext - kTokens, .length = kTokens}}};
    batch.segments[0].pages.resize(kContext / kPageTokens);
    std::iota(batch.segments[0].pages.begin(), batch.segments[0].pages.end(), 0);
    const uint64_t pool_bytes =
        cache_bytes(CacheType::kF16, uint64_t{kContext} * kShape.kv_width());
    const KvCache cache{backend_.allocate(pool_bytes), backend_.allocate(pool_bytes)};
    const Rows queries = rows(kTokens, kShape.query_width());
    const Rows keys = rows(kTokens, kShape.kv_width());
    const Rows output = rows(kTokens, kShape.query_width());
    backend_.begin_step(batch);
    return per_second(2.0 * kTokens * kContext * kShape.query_width(),
                      [&] { backend_.attend(kShape, queries, keys, keys, cache, output); });
  }

 private:
  Rows rows(uint32_t count, uint32_t width) {
    buffers_.push_back(backend_.allocate(sizeof(float) * count * width));
    return {buffers_.back().get(), count, width};
  }

  Backend& backend_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace

DeviceSpeed measure_speed(Backend& backend, const Kernels& kernels, ThreadPool& pool) {
  Bench bench(backend);
  DeviceSpeed speed;

  const Matrix large = bench.matrix(kLargeRows);
  const size_t bytes = Bench::bytes(large);
  speed.decode_bytes_per_second =
      static_cast<double>(bytes) * bench.projections_per_second(large, 1);
  const double plain_read = per_second(static_cast<double>(bytes), [&] {
    pool.run_in_pieces(bytes, 2 << 20, [&](size_t begin, size_t end) {
      kernels.read_memory(large.storage->as<std::byte>() + begin, end - begin);
    });
  });
  speed.peak_bytes_per_second = std::max(plain_read, speed.decode_bytes_per_second);

  constexpr uint32_t kRounds = 20'000;
  const size_t tasks = size_t{16} * pool.threads();
  speed.peak_multiply_adds_per_second = per_second(
      static_cast<double>(tasks * kernels.multiply_in_registers(kRounds)),
      [&] { pool.run(tasks, [&](size_t /*task*/) { kernels.multiply_in_registers(kRounds); }); });

  constexpr uint32_t kTokens = 192;
  constexpr uint32_t kRows = 4096;
  speed.prefill_multiply_adds_per_second =
      1.0 * kTokens * kRows * kWidth * bench.projections_per_second(bench.matrix(kRows), kTokens);
  speed.float_multiply_adds_per_second = bench.attention_multiply_adds_per_second();
  return speed;
}

}  // namespace shoal::cpu
