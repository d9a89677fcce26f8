#include "coordinator/hub/convert/convert.h"

#include <algorithm>

#include "coordinator/hub/convert/hyperparameters.h"
#include "coordinator/hub/convert/tensors.h"
#include "coordinator/hub/convert/vocabulary.h"
#include "engine/model/layout.h"

namespace shoal::hub {
namespace {

constexpr std::string_view kDescriptionFiles[] = {
    "config.json",           "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "chat_template.jinja",    kShardIndexFile,
};

// The version of the block layouts, which readers check.
constexpr uint32_t kQuantizationVersion = 2;

// GGUF numbers the prevailing type of a file differently from a tensor's.
uint32_t file_type(WeightType type) {
  switch (type) {
    case WeightType::kF32:
      return 0;
    case WeightType::kF16:
      return 1;
    case WeightType::kQ8_0:
      return 7;
    default:
      fail("cannot convert to ", type_info(type).name, "; only to F32, F16 or Q8_0");
  }
}

// Holds every tensor's shape against the hyperparameters, just as loading the file would.
void check_shapes(const std::filesystem::path& folder, const gguf::Writer& out,
                  std::string_view keys) {
  try {
    read_layout(gguf::parse_header(std::as_bytes(std::span(keys))).metadata, out.tensors());
  } catch (const Error& error) {
    fail("the weights in ", folder.string(), " do not match its config.json: ", error.what());
  }
}

}  // namespace

bool is_checkpoint_file(std::string_view path) {
  if (std::ranges::count(kDescriptionFiles, path) != 0) return true;
  // Some repositories hold their weights a second time, in the publisher's own layout.
  return path.ends_with(".safetensors") && path.find('/') == std::string_view::npos &&
         !path.starts_with("consolidated");
}

void check_convertible(const std::filesystem::path& config_json) {
  gguf::Writer unused;
  add_hyperparameters(JsonValue::read(config_json), /*has_mtp_layer=*/false, unused);
}

std::string checkpoint_name(const std::filesystem::path& folder) {
  return (std::filesystem::absolute(folder) / "").lexically_normal().parent_path().filename();
}

void convert(const std::filesystem::path& folder, const std::filesystem::path& output,
             const ConvertOptions& options) {
  if (!std::filesystem::exists(folder / "config.json")) {
    fail(folder.string(), " is not a folder with a Hugging Face model's config.json");
  }
  // An unsupported model is a better reason to give than whatever is odd about its weights.
  check_convertible(folder / "config.json");
  const JsonValue config = JsonValue::read(folder / "config.json");
  const JsonValue generation = JsonValue::read_if_present(folder / "generation_config.json");
  StoredTensors tensors = language_tensors(open_safetensors(folder));

  gguf::Writer out;
  const Hyperparameters hyperparameters = add_hyperparameters(config, has_mtp_layer(tensors), out);
  out.add_key("general.name", options.name.empty() ? checkpoint_name(folder) : options.name);
  out.add_key("general.file_type", file_type(options.type));
  out.add_key("general.quantization_version", kQuantizationVersion);
  add_sampling_defaults(generation, out);

  const std::string keys = out.header();
  add_tensors(std::move(tensors), hyperparameters, options.type, out);
  check_shapes(folder, out, keys);
  add_vocabulary(folder, hyperparameters.model.vocabulary, text_config(config), generation, out);
  add_chat_template(folder, out);
  out.write(output, options.progress);
}

}  // namespace shoal::hub
