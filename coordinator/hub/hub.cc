#include "coordinator/hub/hub.h"

#include <algorithm>
#include <optional>

#include "coordinator/convert/convert.h"
#include "coordinator/hub/backoff.h"
#include "coordinator/hub/download.h"
#include "coordinator/hub/early_refusal.h"
#include "coordinator/hub/hasher.h"
#include "coordinator/hub/http.h"
#include "coordinator/hub/listing.h"
#include "coordinator/hub/remote_files.h"
#include "coordinator/hub/repository_cache.h"
#include "engine/base/join.h"
#include "engine/base/lower_case.h"

namespace shoal::hub {
namespace {

namespace fs = std::filesystem;

bool is_weights(const RepositoryFile& file) { return file.path.ends_with(".safetensors"); }

// Produces the model from one revision. Files that its snapshot has are never asked for, so a
// revision read from the cache needs no hub.
class Resolver {
 public:
  Resolver(const Reference& reference, const Revision& revision, const RepositoryCache& cache,
           const Settings& settings, const Observer& observer)
      : reference_(reference),
        revision_(revision),
        cache_(cache),
        observer_(observer),
        snapshot_(cache.snapshot(revision.commit)),
        remote_(reference.repository, revision.commit, settings, observer) {}

  fs::path model() {
    if (!means_gguf(reference_, revision_.files)) return converted();
    const std::vector<RepositoryFile> parts = choose_gguf(reference_, revision_.files);
    const auto is_here = [&](const RepositoryFile& part) {
      return is_linked(part) || has_blob(part);
    };
    if (!std::ranges::all_of(parts, is_here)) refuse_unrunnable(remote_, parts, reference_.wanted);
    for (const RepositoryFile& part : parts) fetch(part);
    return snapshot_ / parts.front().path;
  }

 private:
  bool is_linked(const RepositoryFile& file) const {
    return has_size(snapshot_ / file.path, file.size);
  }

  bool has_blob(const RepositoryFile& file) const {
    return !file.hash.empty() && has_size(cache_.blob(file), file.size);
  }

  void fetch(const RepositoryFile& file) {
    if (is_linked(file)) return;
    if (file.hash.empty()) {
      throw Refused(concat("the hub withholds the hash of ", file.path,
                           "; if the model is gated, accept its terms and set HF_TOKEN"));
    }
    const DiskFile lock = cache_.lock(file.hash, observer_);
    if (!has_blob(file)) download(remote_, file, cache_.blob(file), observer_);
    cache_.link(revision_.commit, file);
  }

  // The weights come last, so a snapshot that has them all lacks no optional file either.
  std::vector<RepositoryFile> checkpoint_files() const {
    std::vector<RepositoryFile> files = revision_.files;
    std::erase_if(files, [](const RepositoryFile& file) { return !is_checkpoint_file(file.path); });
    std::ranges::sort(files, {}, [](const RepositoryFile& file) {
      return std::pair(is_weights(file), file.path);
    });
    return files;
  }

  const Mix& mix() const {
    if (reference_.quant.empty()) return mix_of(WeightType::kQ8_0);
    for (const Mix& each : kMixes) {
      if (lower_case(reference_.quant) == lower_case(each.name)) return each;
    }
    throw Refused(concat(reference_.repository, " has only safetensors, which convert to ",
                         join(kMixes, &Mix::name), "; not to ", reference_.quant));
  }

  // Named after its inputs, not the commit, so that an edit of the model card converts nothing.
  std::string conversion_folder(const std::vector<RepositoryFile>& files) const {
    Hasher inputs = Hasher::sha256();
    for (const RepositoryFile& file : files) inputs.add(concat(file.path, ' ', file.hash, '\n'));
    return concat('v', converter_version(snapshot_), '-', inputs.finish().substr(0, 16));
  }

  // For a cache whose safetensors have been deleted, when no hub can tell which conversion is
  // theirs.
  std::optional<fs::path> earlier_conversion(const std::string& name) const {
    std::optional<fs::path> newest;
    std::error_code absent;
    for (const fs::directory_entry& folder :
         fs::directory_iterator(cache_.folder() / "shoal", absent)) {
      const fs::path file = folder.path() / concat(name, '-', mix().name, ".gguf");
      if (fs::exists(file) && (!newest || fs::last_write_time(file) > fs::last_write_time(*newest)))
        newest = file;
    }
    return newest;
  }

  fs::path converted() {
    const std::vector<RepositoryFile> files = checkpoint_files();
    const auto config = std::ranges::find(files, "config.json", &RepositoryFile::path);
    const std::string name = fs::path(reference_.repository).filename().string();
    if (config == files.end() || std::ranges::none_of(files, is_weights)) {
      if (const auto earlier = earlier_conversion(name)) return *earlier;
      throw Refused(reference_.repository +
                    " has neither a GGUF model nor safetensors with a config.json");
    }
    const std::string file_name = concat(name, '-', mix().name, ".gguf");
    for (const RepositoryFile& file : files) {
      if (file.path == "config.json" || file.path == "tokenizer_config.json") fetch(file);
    }
    fs::path output = cache_.folder() / "shoal" / conversion_folder(files) / file_name;
    if (fs::exists(output)) return output;
    check_convertible(snapshot_ / config->path);
    // That folder marks the safetensors as ours to list, even if not all of them arrive.
    make_folder_for(output.parent_path());
    for (const RepositoryFile& file : files) fetch(file);
    const DiskFile lock = cache_.lock(file_name, observer_);
    if (fs::exists(output)) return output;
    make_folder_for(output);
    const auto progress = [&](uint64_t done, uint64_t total) {
      observer_.progress("converting to " + file_name, done, total);
    };
    convert(snapshot_, output, {.type = mix().type, .name = name, .progress = progress});
    return output;
  }

  const Reference& reference_;
  const Revision& revision_;
  const RepositoryCache& cache_;
  const Observer& observer_;
  fs::path snapshot_;
  RemoteFiles remote_;
};

std::optional<fs::path> resolve_from_cache(const Reference& reference, const RepositoryCache& cache,
                                           const Settings& settings, const Observer& observer) {
  for (const Revision& revision : cache.revisions()) {
    try {
      return Resolver(reference, revision, cache, settings, observer).model();
    } catch (const Refused&) {
      continue;
    } catch (const Error& error) {
      observer.notice(concat("passing over a cached copy: ", error.what()));
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_uncached(const Reference& reference, const Error& cause) {
  const std::string message = concat(reference.text(), " is not in the cache, and ", cause.what());
  if (dynamic_cast<const Refused*>(&cause) != nullptr) throw Refused(message);
  throw Unreachable(message);
}

}  // namespace

fs::path resolve(const Reference& reference, const Settings& settings, const Observer& observer) {
  const RepositoryCache cache(settings.cache, reference.repository);
  Backoff backoff(settings, observer);
  std::optional<Revision> revision;
  while (!revision) {
    try {
      if (settings.offline) throw Unreachable("--offline or HF_HUB_OFFLINE forbids asking the hub");
      revision = fetch_listing(reference.repository, settings, observer);
    } catch (const Error& error) {
      if (const auto path = resolve_from_cache(reference, cache, settings, observer)) {
        if (!settings.offline) observer.notice(concat("using the cached copy: ", error.what()));
        return *path;
      }
      // Only a hub that says it will be back is waited for: a machine with no network fails fast.
      if (dynamic_cast<const RateLimited*>(&error) == nullptr) fail_uncached(reference, error);
      backoff.wait_after(error);
    }
  }
  fs::path path = Resolver(reference, *revision, cache, settings, observer).model();
  try {
    cache.set_main(revision->commit);
  } catch (const Error& error) {
    // A read-only cache that has the model is good enough.
    observer.notice(error.what());
  }
  return path;
}

}  // namespace shoal::hub
