// Transfers on the copy stream: that they overlap kernels, and wait where they must.
#include <numeric>

#include "tests/engine/backend/conformance.h"
#include "tests/engine/gpu/emulator.h"

namespace shoal::testing {
namespace {

using gpu::Stream;

constexpr uint32_t kLarge = 1 << 19;  // floats, too many to go in line

Values counting(size_t count, float first = 0) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Rows first_value(const Buffer& buffer) { return {&buffer, 1, 1}; }

// Eight pieces through a small workspace, between two products that use it too.
Values load_and_multiply(std::unique_ptr<Backend> backend) {
  Rig rig(std::move(backend), (3 << 20) + 10000);
  const Matrix first = rig.matrix({WeightType::kQ8_0, 16, 256});
  const Rows input = rig.rows(exact_activations(rig, 1, 256), 256);
  const Rows output = rig.random_rows(1, 128);
  rig.backend->finish();
  rig.backend->project(input, {{{&first, {output.buffer, 1, 16}}}});
  const Matrix second = rig.matrix({WeightType::kQ8_0, 128, 256});
  rig.backend->project(input, {{{&second, output, nullptr, true}}});
  return rig.read(output);
}

TEST(Transfers, LoadWeightsWhileEarlierPiecesArePacked) {
  const Values expected = load_and_multiply(make_reference_backend());
  const auto error = [&](const EmulatorOptions& options) {
    return relative_error(load_and_multiply(make_emulated_backend(options)), expected);
  };
  Tally tally;
  EXPECT_LT(error({.tally = &tally}), kRoundingError);
  EXPECT_GE(tally.overlapped_copies, 7);
  EXPECT_LT(error({.order = Order::kReverse}), kRoundingError);
  // The emulator would have seen either stream not waiting for the other.
  EXPECT_GT(error({.unheld = Stream::kCopy}), 0.1);
  EXPECT_GT(error({.order = Order::kReverse, .unheld = Stream::kCompute}), 0.1);
}

TEST(Transfers, CarryMoreThanThePinnedMemory) {
  const Values values = counting(kGpuPinnedBytes / sizeof(float) + 77);
  for (const Order order : {Order::kForward, Order::kReverse}) {
    Rig rig(make_emulated_backend({.order = order}));
    const Buffer& buffer = rig.buffer(values);
    Values few(3);
    Values rest(values.size() - 3);
    const Download parts[] = {
        {&buffer, std::as_writable_bytes(std::span(few))},
        {&buffer, std::as_writable_bytes(std::span(rest)), 3 * sizeof(float)}};
    rig.backend->download_all(parts);
    append(few, rest);
    EXPECT_TRUE(few == values);
  }
}

TEST(Transfers, KeepTheirOrderWhenSmallOnesOutgrowTheirMemory) {
  for (const Order order : {Order::kForward, Order::kReverse}) {
    Rig rig(make_emulated_backend({.order = order}));
    const Buffer& addend = rig.buffer(Values(kLarge));
    const Buffer& sum = rig.buffer(Values(1));
    for (int i = 1; i <= 10; ++i) {
      const Values values(kLarge / 2, static_cast<float>(i));
      rig.backend->upload(std::as_bytes(std::span(values)), addend);
      rig.backend->add(first_value(addend), 1, first_value(sum));
    }
    EXPECT_EQ(rig.read(first_value(sum)), Values{55});
  }
}

TEST(Transfers, TakeAPrefillsActivationsInAndOutWithOneWait) {
  const Values values = counting(size_t{512} * 5120, 1);
  Tally tally;
  Rig rig(make_emulated_backend({.order = Order::kReverse, .tally = &tally}));
  const Buffer& buffer = rig.buffer(values);
  rig.backend->add(first_value(buffer), 1, first_value(buffer));
  Values result = rig.read<float>(buffer, values.size());
  EXPECT_EQ(tally.waits, 1);
  --result[0];
  EXPECT_TRUE(result == values);
}

// As an expert exchange does: rows go out, and sums come back, while our own experts run.
TEST(Transfers, GoOutAndComeBackBesideKernels) {
  for (const uint32_t count : {1U, kLarge}) {
    Tally tally;
    Rig rig(make_emulated_backend({.tally = &tally}));
    const Buffer& rows = rig.buffer(counting(count, 2));
    const Buffer& theirs = rig.buffer(Values(count));
    const Buffer& sum = rig.buffer(Values{100});
    rig.backend->add(first_value(rows), 1, first_value(rows));
    const Tally before = tally;

    Values host(count);
    const Download part{&rows, std::as_writable_bytes(std::span(host))};
    rig.backend->download_beside(
        {&part, 1}, [&] { host[0] *= 10; },
        [&] { rig.backend->add(first_value(rows), 1, first_value(sum)); });
    EXPECT_EQ(tally.overlapped_waits, before.overlapped_waits + 1);
    const unsigned copies = tally.overlapped_copies;
    rig.backend->upload_beside(std::as_bytes(std::span(host)), theirs);
    EXPECT_EQ(tally.overlapped_copies, copies + (count == kLarge ? 1 : 0));
    rig.backend->add(first_value(theirs), 1, first_value(sum));
    EXPECT_EQ(rig.read(first_value(sum)), Values{100 + 4 + 40});
  }
}

}  // namespace
}  // namespace shoal::testing
