#include "cli/flags/models_folder.h"

#include <vector>

#include "coordinator/hub/reference.h"
#include "engine/base/error.h"
#include "engine/base/lower_case.h"
#include "engine/gguf/file.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

// Deeper than publisher/repository/quantization, a link has probably led in a circle.
constexpr int kDeepest = 3;

bool is_model(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.ends_with(".gguf") && !hub::is_accessory_file(name) &&
         gguf::part_paths(path).front() == path;
}

std::string name_of(const fs::path& path) {
  const std::string stem = path.stem();
  if (gguf::part_paths(path).size() == 1) return stem;
  return stem.substr(0, stem.rfind('-', stem.rfind("-of-") - 1));
}

}  // namespace

std::map<std::string, fs::path> models_in(const fs::path& folder) {
  std::map<fs::path, std::vector<fs::path>> by_folder;  // relative to `folder`
  std::error_code error;
  constexpr auto kHow = fs::directory_options::follow_directory_symlink |
                        fs::directory_options::skip_permission_denied;
  if (const fs::directory_iterator readable(folder, error); error) {
    fail("cannot read the folder of models ", folder.string(), ": ", error.message());
  }
  for (fs::recursive_directory_iterator entry(folder, kHow); entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    const bool is_hidden = path.filename().string().starts_with('.');
    if (is_hidden || entry.depth() == kDeepest) entry.disable_recursion_pending();
    if (is_hidden || entry->is_directory(error) || !is_model(path)) continue;
    by_folder[path.lexically_relative(folder).parent_path()].push_back(path);
  }

  std::map<std::string, fs::path> models;
  for (const auto& [subfolder, files] : by_folder) {
    for (const fs::path& file : files) {
      const std::string name = subfolder / name_of(file);
      const bool takes_folders_name =
          !subfolder.empty() && files.size() == 1 && !models.contains(subfolder);
      models.emplace(takes_folders_name ? subfolder.string() : name, file);
    }
  }
  return models;
}

}  // namespace shoal::cli
