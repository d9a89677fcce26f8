#include "engine/runtime/all_reduce.h"

#include <algorithm>
#include <deque>

#include "tests/engine/backend/conformance.h"

namespace shoal::testing {
namespace {

// The second of three partners. For each term t, the first sends 2t and the third sends 1.
class Flanked final : public Partners {
 public:
  uint32_t rank() const override { return 1; }
  bool overlaps(uint32_t /*rows*/) const override { return false; }

  void send(size_t count, const std::function<void(std::span<float>)>& fill) override {
    fill(under_way_.emplace_back(count));
    ++messages;
    most_under_way = std::max(most_under_way, under_way_.size());
  }

  std::span<const std::span<const float>> receive() override {
    first_ = own_ = under_way_.front();
    under_way_.pop_front();
    for (float& term : first_) term *= 2;
    third_.assign(own_.size() - missing, 1);
    all_ = {first_, own_, third_};
    return all_;
  }

  size_t missing = 0;  // of the third's terms
  size_t messages = 0;
  size_t most_under_way = 0;

 private:
  std::deque<Values> under_way_;
  Values first_, own_, third_;
  std::vector<std::span<const float>> all_;
};

// Sums the terms 0, 1, 2 and so on, which floats hold exactly.
Values all_reduced(Flanked& partners, uint32_t rows, uint32_t width, AllReduce::Sending sending) {
  const auto backend = make_cpu_backend({1});
  Values values(size_t{rows} * width);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  const auto buffer = backend->allocate(values.size() * sizeof(float));
  backend->upload(std::as_bytes(std::span(values)), *buffer);
  Values room;
  AllReduce(*backend, partners, {buffer.get(), rows, width}, sending).finish(room);
  backend->download(*buffer, std::as_writable_bytes(std::span(values)));
  return values;
}

TEST(AllReduce, SumsEveryTermOnceHoweverItIsSent) {
  Flanked in_pieces;
  Flanked at_once;
  const Values sums = all_reduced(in_pieces, 701, 1000, AllReduce::Sending::kInPieces);
  for (size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], static_cast<float>(3 * i + 1)) << i;
  EXPECT_GT(in_pieces.messages, Partners::kMostUnderWay);
  EXPECT_EQ(in_pieces.most_under_way, Partners::kMostUnderWay);

  EXPECT_TRUE(all_reduced(at_once, 701, 1000, AllReduce::Sending::kAtOnce) == sums);
  EXPECT_EQ(at_once.messages, 1U);
}

// From 2^24 on, floats are two apart, and a tie goes to the even one. So (2t + t) + 1 rounds
// twice, and differs from the sums that begin with the third partner's term.
TEST(AllReduce, AddsInTheOrderOfTheRanks) {
  constexpr float kTerm = 5'592'407;  // three times this is 2^24 + 5
  Flanked partners;
  const auto backend = make_cpu_backend({1});
  const auto buffer = backend->allocate(sizeof(float));
  *buffer->as<float>() = kTerm;
  Values room;
  AllReduce(*backend, partners, {buffer.get(), 1, 1}, AllReduce::Sending::kAtOnce).finish(room);
  EXPECT_EQ(*buffer->as<float>(), 16'777'220);  // and not 16,777,222
}

TEST(AllReduce, RefusesAShortMessage) {
  Flanked partners;
  partners.missing = 1;
  EXPECT_THAT([&] { all_reduced(partners, 2, 8, AllReduce::Sending::kInPieces); },
              fails_with("15 terms where 16 were due"));
}

}  // namespace
}  // namespace shoal::testing
