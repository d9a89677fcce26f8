#include "cli/commands/store.h"

#include <algorithm>
#include <array>

#include "coordinator/hub/hub.h"
#include "engine/base/join.h"
#include "engine/gguf/file.h"
#include "proto/wire/weights/cache_dir.h"
#include "worker/weights/cache_space.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeightsPrefix = "weights:";
constexpr size_t kShownDigits = 12;

// Empty if its header has not arrived.
std::string model_name_in(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".gguf") continue;
    try {
      return std::string(gguf::File(entry).metadata().get_or<std::string_view>("general.name", ""));
    } catch (const Error&) {
      break;
    }
  }
  return "";
}

[[noreturn]] void refuse_as_in_use(const std::string& name) {
  fail(name, " is in use; stop the server or whatever else has it open",
       name.starts_with(kWeightsPrefix) ? ", or unload the model" : "");
}

}  // namespace

void Store::declare(Flags& flags) {
  flags.value("--cache-dir", "DIR", cache_dir_,
              "Where workers keep weights (default: ~/.cache/shoal)");
}

void Store::read() {
  add_downloads();
  add_weights(weights::cache_dir_or_default(cache_dir_) / weights::kWeightFolder);
}

void Store::add_downloads() {
  constexpr std::array kKindNames = {"download", "conversion", "source", "partial download"};
  downloads_ = hub::list_downloads(hub::Settings::from_environment().cache);
  for (const hub::CachedFiles& files : downloads_) {
    const auto remove = [&files] {
      if (files.is_in_use()) refuse_as_in_use(files.name());
      return hub::remove_download(files);
    };
    items_.push_back({files.name(), kKindNames.at(static_cast<size_t>(files.kind)), "",
                      std::ranges::min(files.paths), files.bytes(), files.is_in_use(), remove});
  }
}

void Store::add_weights(const fs::path& root) {
  if (!fs::is_directory(root)) return;
  const DiskFile lock = worker::lock_cache(root);
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    if (worker::holds_a_model(entry)) folders.push_back(entry);
  }
  std::ranges::sort(folders);
  for (const fs::path& folder : folders) {
    const std::string name =
        concat(kWeightsPrefix, folder.filename().string().substr(0, kShownDigits));
    const auto remove = [root, folder, name] {
      const DiskFile held = worker::lock_cache(root);
      if (worker::is_pinned(folder)) refuse_as_in_use(name);
      const uint64_t bytes = worker::bytes_on_disk(folder);
      fs::remove_all(folder);
      return bytes;
    };
    items_.push_back({name, "worker's cache", model_name_in(folder), folder,
                      worker::bytes_on_disk(folder), worker::is_pinned(folder), remove});
  }
}

const StoredItem& Store::find(const std::string& name) const {
  std::vector<const StoredItem*> found;
  if (name.starts_with(kWeightsPrefix) || name.find('/') == std::string::npos) {
    for (const StoredItem& item : items_) {
      if (item.name == name) found.push_back(&item);
    }
  } else {
    for (const hub::CachedFiles* files : hub::find_downloads(downloads_, name)) {
      found.push_back(&items_[files - downloads_.data()]);
    }
  }
  if (found.empty()) fail("nothing here is called ", name, "; `shoal list` gives the names");
  if (found.size() > 1)
    fail(name, " may mean any of these; name one: ", join(found, &StoredItem::name));
  if (found[0]->is_in_use) refuse_as_in_use(found[0]->name);
  return *found[0];
}

}  // namespace shoal::cli
