#include "engine/model/families/families.h"

#include <algorithm>
#include <iterator>

#include "engine/base/error.h"
#include "engine/base/join.h"

namespace shoal::families {
namespace {

constexpr Family kFamilies[] = {
    {"qwen35", qwen35},
    {"qwen35moe", qwen35moe},
    {"qwen3next", qwen3next},
    {"qwen3", qwen3},
    {"qwen3moe", qwen3moe},
    {"qwen2", qwen2},
    {"llama", llama},
    {"granite", granite},
    {"granitemoe", granite},
    {"glm4moe", glm4moe},
    {"minimax-m2", minimax_m2},
    {"qwen4exp", qwen4exp},
    {"glm5-next", glm5_next},
    {"glm5next", glm5_next},
    {"gpt-oss", gpt_oss},
    {"deepseek4", deepseek4, /*may_miscount_head=*/true},
    {"bert", bert},
};

}  // namespace

const Family& find(std::string_view architecture) {
  if (architecture == "clip") {
    fail("this is an mmproj file, a model's vision part; pass the model's own GGUF instead");
  }
  const auto* found = std::ranges::find(kFamilies, architecture, &Family::architecture);
  if (found != std::end(kFamilies)) return *found;
  fail("the architecture \"", architecture, "\" is not supported; Shoal runs ",
       join(kFamilies, &Family::architecture));
}

}  // namespace shoal::families
