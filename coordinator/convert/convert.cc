#include "coordinator/convert/convert.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "coordinator/convert/bert.h"
#include "coordinator/convert/chat_templates.h"
#include "coordinator/convert/gguf_source.h"
#include "coordinator/convert/hyperparameters.h"
#include "coordinator/convert/output.h"
#include "coordinator/convert/sentence_modules.h"
#include "coordinator/convert/tensor_names.h"
#include "coordinator/convert/tensors.h"
#include "coordinator/convert/vocabulary.h"
#include "engine/base/lower_case.h"
#include "engine/model/layout.h"

namespace shoal::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDescriptionFiles[] = {
    "config.json",           "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", kShardIndexFile,
};

// A model that is ready to be written, but for its tensors' types and the keys that name them.
struct Source {
  gguf::Writer keys;
  std::vector<SourceTensor> tensors;
  uint32_t experts = 0;
  std::vector<fs::path> files;  // that it is made from
};

// Holds every tensor's shape against the hyperparameters, just as loading the file would.
void check_shapes(const fs::path& folder, const Source& source) {
  const std::string keys = source.keys.header();
  try {
    read_layout(gguf::parse_header(std::as_bytes(std::span(keys))).metadata,
                infos_of(source.tensors));
  } catch (const Error& error) {
    fail("the weights in ", folder.string(), " do not match its config.json: ", error.what());
  }
}

Source open_checkpoint(const fs::path& folder, const std::string& name, const fs::path& output) {
  if (!fs::exists(folder / "config.json")) {
    fail(folder.string(), " is not a folder with a Hugging Face model's config.json");
  }
  Source source;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (!is_checkpoint_file(file.path().filename().string())) continue;
    refuse_to_replace(file, output);
    source.files.push_back(file);
  }
  // An unsupported model is a better reason to give than whatever is odd about its weights.
  check_convertible(folder / "config.json");
  const JsonValue config = JsonValue::read(folder / "config.json");
  const JsonValue generation = JsonValue::read_if_present(folder / "generation_config.json");
  StoredTensors tensors = language_tensors(open_safetensors(folder));

  gguf::Writer& keys = source.keys;
  const Summary summary = read_sentence_modules(folder);
  if (is_bert(config)) {
    add_bert_keys(config, summary, keys);
    source.tensors = bert_tensors(tensors, config);
  } else {
    const Hyperparameters hyperparameters =
        add_hyperparameters(config, has_mtp_layer(tensors), summary, keys);
    source.tensors = checkpoint_tensors(std::move(tensors), hyperparameters);
    source.experts = hyperparameters.model.moe.experts;
  }
  keys.add_key("general.name", name.empty() ? source_name(folder) : name);
  add_sampling_defaults(generation, keys);
  check_shapes(folder, source);
  add_vocabulary(folder, text_config(config), generation,
                 /*closes_texts=*/summary != Summary::kNone, keys);
  add_chat_templates(folder, keys);
  return source;
}

Source open_gguf(const fs::path& path, const std::string& name, const fs::path& output) {
  const gguf::File file(path);
  for (const gguf::File::Part& part : file.parts()) refuse_to_replace(part.mapping.path(), output);
  Source source{.tensors = gguf_tensors(file),
                .experts = read_layout(file).config.moe.experts,
                .files = gguf::part_paths(path)};
  copy_keys(file, name.empty() ? NewKeys{} : NewKeys{{"general.name", name}}, source.keys);
  return source;
}

void refuse_to_requantize(const fs::path& source, std::span<const ConvertedTensor> tensors) {
  const auto first = std::ranges::find_if(tensors, &ConvertedTensor::is_requantized);
  if (first == tensors.end()) return;
  fail(source.string(), " is quantized already (", first->name, " is ",
       type_info(first->source_type).name, "), and quantizing it again adds a second error to the ",
       "first; start from the F16, BF16 or safetensors model, or give --allow-requantize");
}

// The hub's cache names a snapshot after its commit and a blob after its contents, and keeps both
// in a folder models--OWNER--NAME. Returns NAME for either.
std::optional<std::string> cached_model_name(const fs::path& path) {
  const fs::path kind = path.parent_path().filename();
  const std::string repository = path.parent_path().parent_path().filename();
  if ((kind != "snapshots" && kind != "blobs") || !repository.starts_with("models--")) {
    return std::nullopt;
  }
  return repository.substr(repository.rfind("--") + 2);
}

}  // namespace

uint32_t converter_version(const fs::path& folder) { return lists_chat_templates(folder) ? 2 : 1; }

bool is_checkpoint_file(std::string_view path) {
  if (std::ranges::count(kDescriptionFiles, path) != 0 || is_chat_template_file(path) ||
      is_sentence_module_file(path))
    return true;
  // Some repositories hold their weights a second time, in the publisher's own layout.
  return path.ends_with(".safetensors") && path.find('/') == std::string_view::npos &&
         !path.starts_with("consolidated");
}

void check_convertible(const fs::path& config_json) {
  gguf::Writer unused;
  const JsonValue config = JsonValue::read(config_json);
  if (is_bert(config)) return add_bert_keys(config, Summary::kNone, unused);
  add_hyperparameters(config, /*has_mtp_layer=*/false, Summary::kNone, unused);
}

std::string source_name(const fs::path& source) {
  const fs::path path = (fs::absolute(source) / "").lexically_normal().parent_path();
  if (const std::optional<std::string> name = cached_model_name(path)) return *name;
  if (fs::is_directory(source)) return path.filename();
  std::string name = source.stem();
  if (gguf::part_paths(source).size() > 1) name.resize(name.rfind('-', name.rfind("-of-") - 1));
  const size_t last = name.find_last_of("-.");
  const auto ends_it = [&](const Mix& mix) {
    return lower_case(name.substr(last + 1)) == lower_case(mix.name);
  };
  if (last != std::string::npos && std::ranges::any_of(kMixes, ends_it)) name.resize(last);
  return name;
}

bool ConvertedTensor::is_requantized() const {
  const auto is_quantized = [](WeightType each) { return type_info(each).block_values > 1; };
  return source_type != type && is_quantized(source_type) && is_quantized(type);
}

double Conversion::bits_per_weight() const {
  double bytes = 0;
  double values = 0;
  for (const ConvertedTensor& tensor : tensors) {
    bytes += static_cast<double>(tensor.bytes());
    values += static_cast<double>(tensor.values);
  }
  return 8 * bytes / values;
}

Conversion convert(const fs::path& source, const fs::path& output, const ConvertOptions& options) {
  const Mix& mix = mix_of(options.type);
  Source model = fs::is_directory(source) ? open_checkpoint(source, options.name, output)
                                          : open_gguf(source, options.name, output);
  gguf::Writer& out = model.keys;
  add_file_type(mix.type, out);
  if (options.importance != nullptr) {
    refuse_to_replace(options.importance->path, output);
    options.importance->refuse_if_foreign(model.tensors);
    options.importance->weigh(model.tensors);
  }

  Conversion conversion;
  const std::vector<TypeChoice> choices =
      choose_types(infos_of(model.tensors), model.experts, mix, options.recipe);
  for (size_t i = 0; i < choices.size(); ++i) {
    const SourceTensor& tensor = model.tensors[i];
    const auto [wanted, type] = choices[i];
    out.add_tensor(tensor.name, type, tensor.shape, encoded_rows(tensor, type));
    conversion.tensors.push_back({tensor.name, tensor.values(), tensor.type, wanted, type,
                                  /*is_weighed=*/tensor.importance != nullptr});
  }
  conversion.file_bytes = out.file_bytes();
  if (!options.allow_requantize) refuse_to_requantize(source, conversion.tensors);
  if (options.dry_run) return conversion;
  out.write(output, options.threads, options.progress, permissions_after(model.files, output));
  return conversion;
}

}  // namespace shoal::hub
