// A real pretrained model, fetched and converted as for a user, against transformers.
#include <iostream>

#include "coordinator/hub/hub.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "engine/backend/devices.h"
#include "engine/gguf/file.h"
#include "tests/models/accuracy.h"
#include "tests/support/support.h"

namespace shoal::hub {
namespace {

TEST(RealModel, AgreesWithTransformers) {
  std::filesystem::path model;
  try {
    model =
        resolve({"HuggingFaceTB/SmolLM2-135M-Instruct", "F16"}, Settings::from_environment(), {});
  } catch (const Refused& refusal) {
    GTEST_SKIP() << refusal.what();
  } catch (const Unreachable& silence) {
    GTEST_SKIP() << silence.what();
  }
  const testing::Expected expected("smollm2-135m-instruct");

  const Tokenizer tokenizer(gguf::File(model).metadata());
  std::string text;
  for (const Token token : expected.tokens()) text += tokenizer.bytes(token);
  EXPECT_THAT(text, ::testing::HasSubstr("<|im_start|>user\nWhat is the capital of France"));
  EXPECT_THAT(tokenizer.encode(text), ::testing::ElementsAreArray(expected.tokens()));

  for (const uint32_t step_tokens : {128, 1}) {
    const testing::Distance distance = expected.measure(model, *make_cpu_backend(), step_tokens);
    std::cout << "in steps of " << step_tokens << ": largest " << distance.largest << '\n';
    EXPECT_LT(distance.largest, testing::kExactTolerance);
  }
}

}  // namespace
}  // namespace shoal::hub
