#include "coordinator/hub/reference.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <utility>

#include "coordinator/hub/hub.h"
#include "engine/base/lower_case.h"
#include "engine/gguf/file.h"

namespace shoal::hub {
namespace {

// The usual choice first, then its nearest relatives among the types that the engine runs.
constexpr std::string_view kDefaultQuants[] = {"q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q5_k_s",
                                               "q6_k",   "q8_0",   "f16",  "bf16",   "f32"};

// Q8_0 loses far less than any file that is made from it, at half the download.
constexpr std::string_view kPreciseQuants[] = {"q8_0", "bf16", "f16", "f32", "q6_k", "q5_k_m"};

// Kinds of draft model that publishers put beside the model that they draft for.
constexpr std::string_view kDrafters[] = {"dflash", "dflash2", "dspark", "eagle3", "lilicorr"};

bool is_valid_name(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) || letter == '-' || letter == '_' || letter == '.';
  };
  // Two dashes separate the owner from the name in the cache.
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, is_allowed) &&
         name.find("--") == std::string_view::npos;
}

// Q4_K is no word of Q4_K_M, nor F16 of BF16.
bool has_word(std::string_view text, std::string_view word) {
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || !std::isalnum(static_cast<unsigned char>(text[at - 1]))) &&
        (end == text.size() || text[end] == '-' || text[end] == '.' || text[end] == '/')) {
      return true;
    }
  }
  return false;
}

struct Model {
  std::string path;   // of the first part
  std::string lower;  // the same in lower case
  std::string name;   // the end of `lower`, without folders
};

Model model_at(const std::string& path) {
  const std::string lower = lower_case(path);
  return {path, lower, std::filesystem::path(lower).filename().string()};
}

bool has_any(std::string_view text, std::initializer_list<std::string_view> pieces) {
  return std::ranges::any_of(
      pieces, [&](std::string_view piece) { return text.find(piece) != std::string_view::npos; });
}

bool names_drafter(const Model& model) {
  std::string words = model.lower;
  std::ranges::replace(words, '_', '-');
  return std::ranges::any_of(kDrafters,
                             [&](std::string_view kind) { return has_word(words, kind); });
}

// M-Q4_K_M-imatrix.gguf was made with an importance matrix, and M-imatrix.gguf is one.
bool is_importance_matrix(std::string_view name) {
  if (name.starts_with("imatrix") || name.ends_with(".imatrix.gguf")) return true;
  return name.ends_with("imatrix.gguf") &&
         !has_any(name, {"q1_", "q2", "q3", "q4", "q5", "q6", "q8", "fp4"});
}

std::string first_word_of(const Model& model) {
  return model.name.substr(0, model.name.find_first_of("-_."));
}

bool is_head(const Model& model) { return first_word_of(model) == "mtp"; }

bool is_accessory(const Model& model) {
  return has_any(model.lower, {"mmproj"}) || is_importance_matrix(model.name) || is_head(model) ||
         std::ranges::count(kDrafters, first_word_of(model)) != 0;
}

// The plainest names come first: M-Q4_K_M.gguf before M-UD-Q4_K_M.gguf or a split copy.
std::vector<Model> list_ggufs(std::span<const RepositoryFile> files) {
  std::vector<Model> models;
  for (const RepositoryFile& file : files) {
    if (!file.path.ends_with(".gguf")) continue;
    models.push_back(model_at(gguf::part_paths(file.path).front().string()));
  }
  std::ranges::sort(models, {},
                    [](const Model& model) { return std::pair(model.path.size(), model.path); });
  const auto repeats = std::ranges::unique(models, {}, &Model::path);
  models.erase(repeats.begin(), repeats.end());
  return models;
}

std::vector<Model> list_models(std::span<const RepositoryFile> files) {
  std::vector<Model> models = list_ggufs(files);
  std::erase_if(models, is_accessory);
  // A word that is in every name is part of the model's own.
  if (!std::ranges::all_of(models, names_drafter)) std::erase_if(models, names_drafter);
  return models;
}

const Model* find_quant(const std::vector<Model>& models, std::string_view quant) {
  const auto model = std::ranges::find_if(
      models, [&](const Model& candidate) { return has_word(candidate.lower, quant); });
  return model == models.end() ? nullptr : &*model;
}

// `quant` is in lower case, and empty for the usual choice.
const Model* find_model(const std::vector<Model>& models, std::string_view quant) {
  if (!quant.empty()) return find_quant(models, quant);
  for (const std::string_view usual : kDefaultQuants) {
    if (const Model* model = find_quant(models, usual)) return model;
  }
  return models.size() == 1 ? &models.front() : nullptr;
}

// Heads come in fewer quantizations than models do, and any of them drafts for any.
std::optional<std::string> wanted_head(const Reference& reference,
                                       std::span<const RepositoryFile> files) {
  std::vector<Model> heads = list_ggufs(files);
  std::erase_if(heads, [](const Model& each) { return !is_head(each); });
  if (reference.wanted == Wanted::kModel || heads.empty()) return std::nullopt;
  const Model* head = find_model(heads, lower_case(reference.quant));
  // Another head must not stand in for a file that is named in full.
  if (head == nullptr && reference.quant_names_file()) return std::nullopt;
  if (head == nullptr) head = find_model(heads, "");
  return (head != nullptr ? *head : heads.front()).path;
}

// A line for each.
std::string list_choices(std::vector<Model> models) {
  std::ranges::sort(models, {}, &Model::path);
  std::string choices;
  for (const Model& model : models) choices += "\n  " + model.path;
  return choices;
}

std::string require_file(const Reference& reference, std::span<const RepositoryFile> files) {
  const std::string& path = reference.file;
  if (path.ends_with(".gguf") && std::ranges::count(files, path, &RepositoryFile::path) != 0) {
    return path;
  }
  const std::string choices = list_choices(list_models(files));
  throw Refused(concat(reference.repository, " has no GGUF file ", path,
                       choices.empty() ? "" : "; give --hf-file one of:", choices));
}

// A whole name after the colon means that file, whatever it seems to be.
const RepositoryFile* named_file(const Reference& reference,
                                 std::span<const RepositoryFile> files) {
  const std::string name = lower_case(reference.quant);
  const auto file =
      std::ranges::find(files, name, [](const auto& each) { return lower_case(each.path); });
  return reference.quant_names_file() && file != files.end() ? &*file : nullptr;
}

std::string choose_by_quant(const Reference& reference, std::span<const RepositoryFile> files) {
  if (const RepositoryFile* named = named_file(reference, files)) return named->path;
  if (std::optional<std::string> head = wanted_head(reference, files)) return *std::move(head);
  if (reference.wanted == Wanted::kHead) {
    throw Refused(
        concat(reference.repository, " has no MTP head ",
               reference.quant_names_file() ? "named " + reference.quant : "in a file of its own"));
  }
  const std::vector<Model> models = list_models(files);
  const std::string quant = lower_case(reference.quant);
  // M-MTP-Q8_0.gguf is the model with its head, but at times the head alone, so it comes second.
  std::vector<Model> plain = models;
  std::erase_if(plain, [](const Model& model) { return has_word(model.lower, "mtp"); });
  if (reference.prefers_precise && quant.empty()) {
    for (const std::string_view precise : kPreciseQuants) {
      if (const Model* model = find_quant(plain.empty() ? models : plain, precise))
        return model->path;
    }
  }
  if (const Model* model = find_model(plain, quant)) return model->path;
  if (const Model* model = find_model(models, quant)) return model->path;
  throw Refused(concat(
      reference.repository, " has no ", quant.empty() ? "usual quantization" : reference.quant,
      "; after the colon, give the quantization or the name of one of:", list_choices(models)));
}

}  // namespace

bool Reference::quant_names_file() const { return lower_case(quant).ends_with(".gguf"); }

std::string Reference::text() const {
  const std::string& choice = file.empty() ? quant : file;
  return choice.empty() ? repository : concat(repository, ':', choice);
}

Reference parse_reference(std::string_view text) {
  std::string_view rest = text;
  for (const std::string_view prefix : {"https://", "huggingface.co/", "hf.co/"}) {
    if (rest.starts_with(prefix)) rest.remove_prefix(prefix.size());
  }
  const std::string_view repository = rest.substr(0, rest.find(':'));
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_valid_name(repository.substr(0, slash)) ||
      !is_valid_name(repository.substr(slash + 1))) {
    fail("'", text, "' does not name a model on the hub; write OWNER/REPO or OWNER/REPO:QUANT");
  }
  rest.remove_prefix(std::min(repository.size() + 1, rest.size()));
  return {std::string(repository), lower_case(rest) == "latest" ? "" : std::string(rest)};
}

bool is_accessory_file(const std::string& path) { return is_accessory(model_at(path)); }

bool has_quantization(const std::string& path, const std::string& quant) {
  return has_word(lower_case(path), lower_case(quant));
}

bool means_gguf(const Reference& reference, std::span<const RepositoryFile> files) {
  return !reference.file.empty() || named_file(reference, files) != nullptr ||
         reference.wanted == Wanted::kHead || wanted_head(reference, files) ||
         !list_models(files).empty();
}

std::vector<RepositoryFile> choose_gguf(const Reference& reference,
                                        std::span<const RepositoryFile> files) {
  const std::string chosen =
      reference.file.empty() ? choose_by_quant(reference, files) : require_file(reference, files);
  std::vector<RepositoryFile> parts;
  for (const std::filesystem::path& path : gguf::part_paths(chosen)) {
    const auto part = std::ranges::find(files, path.string(), &RepositoryFile::path);
    if (part == files.end()) {
      throw Refused(concat(reference.repository, " lacks the part ", path.string()));
    }
    parts.push_back(*part);
  }
  return parts;
}

}  // namespace shoal::hub
