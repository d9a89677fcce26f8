// The operations that read weights, for every type and back end, against the reference.
#include <iterator>

#include "tests/engine/backend/conformance.h"

namespace shoal::testing {
namespace {

class WeightConformance : public ::testing::TestWithParam<WeightType> {
 protected:
  // As awkward as the type allows.
  static uint32_t columns() {
    const uint32_t block = type_info(GetParam()).block_values;
    return block == 1 ? 77 : 3 * block;
  }

  // Rounding to int8 errs on average by 1/440 of a block's largest value. That is 3 deviations in
  // the input, which gate and up both read, and up to 10 in the hidden values: 2.5% together.
  template <typename Compute>
  static void expect_network_conforms(Compute compute) {
    if (type_info(GetParam()).block_values == 1) return expect_conforms(kRoundingError, compute);
    expect_conforms(0.03, compute, Errors::kRootMeanSquare);
  }

  static FeedForward network(Rig& rig, uint32_t width, uint32_t stacked) {
    const uint32_t inner = round_up(96U, type_info(GetParam()).block_values);
    return {rig.matrix({GetParam(), inner, width, stacked}),
            rig.matrix({GetParam(), inner, width, stacked}),
            rig.matrix({GetParam(), width, inner, stacked})};
  }
};

TEST_P(WeightConformance, ProjectsEveryCountOfTokens) {
  expect_conforms(kRoundingError, [](Rig& rig) {
    const Matrix matrix = rig.matrix({GetParam(), 83, columns()});
    Values all;
    for (const uint32_t tokens : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 25, 26, 97}) {
      const Rows output = rig.random_rows(tokens, 83);
      rig.backend->project(rig.rows(exact_activations(rig, tokens, columns()), columns()),
                           {{{&matrix, output}}});
      append(all, rig.read(output));
    }
    return all;
  });
}

// A GPU's unrolled loop takes 2,048 columns at a time.
TEST_P(WeightConformance, ProjectsLongRows) {
  expect_conforms(2 * kRoundingError, [](Rig& rig) {
    constexpr uint32_t kColumns = 2816;
    const Matrix matrix = rig.matrix({GetParam(), 17, kColumns});
    Values all;
    for (const uint32_t tokens : {1, 3, 9}) {
      const Rows output = rig.random_rows(tokens, 17);
      rig.backend->project(rig.rows(exact_activations(rig, tokens, kColumns), kColumns),
                           {{{&matrix, output}}});
      append(all, rig.read(output));
    }
    return all;
  });
}

TEST_P(WeightConformance, ProjectsByOnlyTheFirstRows) {
  for (const Subject& subject : subjects()) {
    Rig rig(subject.open());
    const Matrix matrix = rig.matrix({GetParam(), 147, columns()});
    const Rows input = rig.random_rows(3, columns());
    const Rows whole = rig.random_rows(3, 147);
    const Rows first = rig.random_rows(3, 70);
    rig.backend->project(input, {{{&matrix, whole}}});
    rig.backend->project(input, {{{&matrix, first}}});
    Values expected;
    const Values all = rig.read(whole);
    for (size_t row = 0; row < 3; ++row) {
      std::ranges::copy(std::span(all).subspan(row * 147, 70), std::back_inserter(expected));
    }
    EXPECT_EQ(rig.read(first), expected) << subject.name;
  }
}

TEST_P(WeightConformance, ExtremeCodesDoNotOverflow) {
  for (const uint8_t fill : {0x00, 0x7f, 0x80, 0xff}) {
    expect_conforms(kRoundingError, [fill](Rig& rig) {
      const Matrix matrix = rig.matrix({GetParam(), 16, columns()}, fill);
      Values input(columns(), 1);
      input.resize(size_t{2} * columns(), -1);
      const Rows output = rig.random_rows(2, 16);
      rig.backend->project(rig.rows(input, columns()), {{{&matrix, output, nullptr, true}}});
      return rig.read(output);
    });
  }
}

TEST_P(WeightConformance, ProjectsSeveralWaysWithBiasAndAccumulation) {
  expect_conforms(kRoundingError, [](Rig& rig) {
    const Matrix one = rig.matrix({GetParam(), 1, 512});
    const Matrix other = rig.matrix({WeightType::kQ6_K, 130, 512});
    const Matrix third = rig.matrix({GetParam(), 17, 512});
    const Projection projections[] = {
        {&one, rig.random_rows(5, 1)},
        {&other, rig.random_rows(5, 130), &rig.buffer(rig.random(130))},
        {&third, rig.random_rows(5, 17), nullptr, true}};
    rig.backend->project(rig.rows(exact_activations(rig, 5, 512), 512), projections);
    Values all;
    for (const Projection& each : projections) append(all, rig.read(each.output));
    return all;
  });
}

TEST_P(WeightConformance, ProjectsSixWaysInOneCall) {
  expect_conforms(kRoundingError, [](Rig& rig) {
    std::vector<Matrix> matrices;
    for (const uint32_t rows : {32, 17, 48, 3, 16, 20})
      matrices.push_back(rig.matrix({GetParam(), rows, 256}));
    std::vector<Projection> projections;
    for (const Matrix& matrix : matrices)
      projections.push_back({&matrix, rig.random_rows(2, matrix.shape.rows)});
    rig.backend->project(rig.rows(exact_activations(rig, 2, 256), 256), projections);
    Values all;
    for (const Projection& each : projections) append(all, rig.read(each.output));
    return all;
  });
}

TEST_P(WeightConformance, ProjectsEachGroupByItsOwnRows) {
  expect_conforms(kRoundingError, [](Rig& rig) {
    Values all;
    for (const auto& [tokens, group_rows] : {std::pair(1U, 48U), {6U, 16U}, {18U, 144U}}) {
      const uint32_t groups = tokens < 8 ? 3 : 2;
      const Matrix matrix = rig.matrix({GetParam(), groups * group_rows, columns()});
      const Rows input =
          rig.rows(exact_activations(rig, tokens * groups, columns()), groups * columns());
      const Rows output = rig.random_rows(tokens, matrix.shape.rows);
      rig.backend->project_groups(input, matrix, output);
      append(all, rig.read(output));
    }
    return all;
  });
}

TEST_P(WeightConformance, EmbedsExactly) {
  expect_conforms(0, [](Rig& rig) {
    const Matrix table = rig.matrix({GetParam(), 35, columns()});
    const Batch batch{{44, 10, 25, 26, 17, 9, 45}, {{.length = 7}}};
    const Rows output = rig.random_rows(7, columns());
    rig.backend->begin_step(batch);
    rig.backend->embed(table, 10, output);
    return rig.read(output);
  });
}

TEST_P(WeightConformance, FeedsForward) {
  expect_network_conforms([](Rig& rig) {
    const uint32_t width = std::min(columns(), 256U);
    const FeedForward weights = network(rig, width, 1);
    Values all;
    for (const uint32_t tokens : {1, 10}) {
      const Rows sum = rig.rows(rig.random(size_t{tokens} * width, 1e-3F), width);
      const Buffer* gate = tokens == 1 ? nullptr : &rig.buffer(rig.random(tokens));
      rig.backend->feed_forward(weights, rig.random_rows(tokens, width), gate, sum);
      append(all, rig.read(sum));
    }
    return all;
  });
}

TEST_P(WeightConformance, RunsOnlyTheExpertsThatItHolds) {
  expect_network_conforms([](Rig& rig) {
    const uint32_t width = std::min(columns(), 256U);
    const std::vector<int32_t> places = {0, ExpertBank::kNotHeld, 1, 2, ExpertBank::kNotHeld};
    const ExpertBank bank{network(rig, width, 3),
                          rig.backend->allocate(sizeof(int32_t) * places.size())};
    rig.backend->upload(std::as_bytes(std::span(places)), *bank.places);
    // The third token names one twice, as a pruned model's table may.
    const std::vector<ExpertChoice> choices = {{3, 0.7F}, {0, 0.3F}, {1, 0.5F}, {4, 0.5F},
                                               {2, 0.9F}, {2, 0.1F}, {4, 0.4F}, {0, 0.6F}};
    const Rows sum = rig.rows(rig.random(size_t{4} * width, 1e-3F), width);
    rig.backend->run_experts(bank, rig.random_rows(4, width), 2, rig.buffer(choices), sum);
    return rig.read(sum);
  });
}

// The shared one is as large as the others, as in Qwen3.5.
TEST_P(WeightConformance, RunsASharedExpertBesideThoseThatItHolds) {
  expect_network_conforms([](Rig& rig) {
    const uint32_t width = std::min(columns(), 256U);
    const std::vector<int32_t> places = {2, ExpertBank::kNotHeld, 1, 0};
    const ExpertBank bank{network(rig, width, 3),
                          rig.backend->allocate(sizeof(int32_t) * places.size())};
    rig.backend->upload(std::as_bytes(std::span(places)), *bank.places);
    const FeedForward shared = network(rig, width, 1);
    const std::vector<ExpertChoice> choices = {{3, 0.5F}, {0, 0.3F}, {2, 0.2F},
                                               {1, 0.5F}, {2, 0.4F}, {0, 0.1F}};
    const Rows sum = rig.rows(rig.random(size_t{2} * width, 1e-3F), width);
    const Buffer& gate = rig.buffer(rig.random(2));
    const Rows input = rig.random_rows(2, width);
    rig.backend->run_experts_and_shared(bank, shared, input, 3, rig.buffer(choices), &gate, sum);
    return rig.read(sum);
  });
}

TEST_P(WeightConformance, KeepsANanToItsOwnRow) {
  for (const Subject& subject : subjects()) {
    Rig rig(subject.open());
    const Matrix matrix = rig.matrix({GetParam(), 16, columns()});
    Values input = rig.random(size_t{2} * columns());
    input[5] = NAN;
    const Rows output = rig.random_rows(2, 16);
    rig.backend->project(rig.rows(input, columns()), {{{&matrix, output}}});
    const Values result = rig.read(output);
    for (size_t i = 0; i < result.size(); ++i)
      EXPECT_EQ(std::isnan(result[i]), i < 16) << subject.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Types, WeightConformance,
                         ::testing::ValuesIn(supported_types().begin(), supported_types().end()),
                         [](const auto& test) { return std::string(type_info(test.param).name); });

}  // namespace
}  // namespace shoal::testing
