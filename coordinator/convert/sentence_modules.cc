#include "coordinator/convert/sentence_modules.h"

#include <string>
#include <utility>
#include <vector>

#include "coordinator/convert/json_value.h"

namespace shoal::hub {
namespace {

constexpr std::string_view kModulesFile = "modules.json";
constexpr std::string_view kPoolingFile = "1_Pooling/config.json";

// Older files have a switch for each mode, and newer ones name it.
Summary read_pooling(const JsonValue& pooling) {
  constexpr std::string_view kSwitch = "pooling_mode_";
  std::vector<std::string> modes;
  if (pooling["pooling_mode"].is_text()) modes.push_back(pooling["pooling_mode"].text());
  for (const auto& [key, value] : pooling.members()) {
    if (key.starts_with(kSwitch) && value.flag_or(false))
      modes.push_back(key.substr(kSwitch.size()));
  }
  for (const auto& [mode, summary] : {std::pair{"mean", Summary::kMean},
                                      {"mean_tokens", Summary::kMean},
                                      {"cls", Summary::kFirst},
                                      {"cls_token", Summary::kFirst},
                                      {"lasttoken", Summary::kLast}}) {
    if (modes == std::vector<std::string>{mode}) return summary;
  }
  pooling.reject("asks for other pooling than one of mean, cls and lasttoken");
}

}  // namespace

bool is_sentence_module_file(std::string_view path) {
  return path == kModulesFile || path == kPoolingFile;
}

Summary read_sentence_modules(const std::filesystem::path& folder) {
  Summary summary = Summary::kNone;
  for (const JsonValue& module : JsonValue::read_if_present(folder / kModulesFile).items()) {
    const std::string type = module["type"].text();
    if (type.ends_with(".Pooling")) {
      summary = read_pooling(JsonValue::read(folder / kPoolingFile));
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize")) {
      module["type"].reject("is ", type, ", which is not supported");
    }
  }
  return summary;
}

}  // namespace shoal::hub
