#include "coordinator/fit/calibration.h"

#include <chrono>
#include <optional>
#include <string>

#include "coordinator/fit/trials.h"
#include "proto/wire/weights/cache_dir.h"
#include "proto/wire/weights/digest.h"

namespace shoal::fit {
namespace {

namespace fs = std::filesystem;

// Its number grows whenever the trials, the types that are tried or their files change.
constexpr std::string_view kFolder = "fit-v1";
constexpr std::string_view kLockFile = "lock";

std::string name_for(const gguf::File& file, const Texts& texts, const fs::path& cache_dir,
                     const Listener& listener) {
  std::string inputs = concat(texts.calibration.length);
  for (const gguf::File::Part& part : file.parts()) {
    const DiskFile whole(part.mapping.path(), DiskFile::Mode::kRead);
    if (!weights::remembered_digest(weights::identity_of(whole), cache_dir)) {
      listener.notice(concat("reading ", whole.path().string(), " through, to know it again"));
    }
    inputs += weights::content_digest(whole, cache_dir, [] {}).view();
  }
  for (const quality::Chunks* chunks : {&texts.calibration, &texts.trial, &texts.held_out}) {
    inputs += concat(' ', chunks->count(), ' ');
    inputs.append(reinterpret_cast<const char*>(chunks->tokens.data()),
                  sizeof(Token) * chunks->tokens.size());
  }
  return weights::Digest::of(inputs).hex();
}

// Rows take gigabytes, and nobody is likely to come back to those that have lain so long.
void delete_abandoned_rows(const fs::path& all_folders) {
  constexpr std::chrono::days kAbandonedAfter{14};
  std::error_code gone;
  for (const fs::directory_entry& folder : fs::directory_iterator(all_folders)) {
    if (folder.is_symlink() || !fs::exists(folder.path() / kLockFile, gone)) continue;
    // This passes over the caller's own folder too.
    const DiskFile lock(folder.path() / kLockFile, DiskFile::Mode::kWrite, kForOwner);
    if (!lock.try_lock(DiskFile::Lock::kExclusive)) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(folder, gone)) {
      if (!file.path().filename().string().starts_with("rows-")) continue;
      const fs::file_time_type written = file.last_write_time(gone);
      if (!gone && fs::file_time_type::clock::now() - written > kAbandonedAfter)
        fs::remove(file, gone);
    }
  }
}

// One calibration's folder. Each stage leaves its notes and then its rows, and the rows of the
// stage before can then go. The conclusion leaves notes alone.
class Checkpoints {
 public:
  Checkpoints(fs::path folder, const Trials& trials)
      : folder_(std::move(folder)), trials_(trials) {}

  fs::path notes(uint32_t stage) const { return folder_ / concat("notes-", stage, ".gguf"); }
  fs::path rows(uint32_t stage) const { return folder_ / concat("rows-", stage); }
  ActivationReader read_rows(uint32_t stage) const {
    return {rows(stage), trials_.results_of(stage)};
  }

  // Of the first so many stages, where the conclusion counts as one more.
  Study read_notes(uint32_t stages) const {
    Study study;
    for (uint32_t stage = 0; stage < stages; ++stage) study.load(notes(stage));
    return study;
  }

  // Counted in the same way. Throws an Error if what they left is damaged.
  uint32_t stages_done() const {
    uint32_t done = trials_.stages() + 1;
    if (!fs::exists(notes(trials_.stages()))) {
      for (done = trials_.stages(); done != 0 && !fs::exists(rows(done - 1));) --done;
      if (done != 0) read_rows(done - 1).check_all();
    }
    read_notes(done);
    return done;
  }

  // Throws DiskFull unless there is room for the most that will be here, which is two stages' rows.
  void check_room(uint32_t done) const {
    if (done >= trials_.stages()) return;
    const uint64_t most = 2 * trials_.results_of(trials_.stages() - 2).bytes();
    const uint64_t here = done != 0 ? trials_.results_of(done - 1).bytes() : 0;
    try {
      const AtomicFile never_committed(rows(done), most - std::min(most, here));
    } catch (const DiskFull& error) {
      throw DiskFull(concat(error.what(), "; give another --cache-dir, or fewer --chunks"));
    }
  }

  // Deletes all that is not needed to go on after so many stages.
  void tidy(uint32_t done) const {
    for (uint32_t stage = 0; stage <= trials_.stages(); ++stage) {
      if (stage >= done) fs::remove(notes(stage));
      if (stage + 1 != done) fs::remove(rows(stage));
    }
  }

 private:
  fs::path folder_;
  const Trials& trials_;
};

}  // namespace

Study calibrate(const gguf::File& file, const Model& model, const Texts& texts,
                const fs::path& cache_dir, unsigned threads, const Listener& listener) {
  const fs::path folder = cache_dir / kFolder / name_for(file, texts, cache_dir, listener);
  weights::make_private_folder(folder.parent_path());
  const DiskFile lock(folder / kLockFile, DiskFile::Mode::kWrite, kForOwner);
  if (!lock.try_lock(DiskFile::Lock::kExclusive)) {
    listener.notice("waiting for another process, which calibrates this model on this text");
    lock.lock(DiskFile::Lock::kExclusive);
  }

  delete_abandoned_rows(folder.parent_path());
  Trials trials(model, texts, threads, listener.tokens);
  const Checkpoints checkpoints(folder, trials);
  const uint32_t stages = trials.stages();
  uint32_t done = 0;
  try {
    done = checkpoints.stages_done();
  } catch (const Error& error) {
    listener.notice(concat("calibrating afresh, since ", error.what()));
  }
  if (done > stages) {
    listener.notice(concat("using the calibration in ", folder.string()));
  } else if (done != 0) {
    listener.notice(concat("going on after ", std::min(done, stages - 1), " of ", stages - 1,
                           " layers, from ", folder.string()));
  }
  checkpoints.tidy(done);
  checkpoints.check_room(done);

  for (; done < stages; checkpoints.tidy(++done)) {
    const auto earlier = done != 0 ? std::optional(checkpoints.read_rows(done - 1)) : std::nullopt;
    ActivationWriter results(checkpoints.rows(done), trials.results_of(done));
    trials.run_stage(done, earlier ? &*earlier : nullptr, results).save(checkpoints.notes(done));
    results.commit();
  }
  if (done == stages) {
    Study last;
    last.load(checkpoints.notes(stages - 1));
    trials.conclude(checkpoints.read_rows(stages - 1), last.importance)
        .save(checkpoints.notes(stages));
    checkpoints.tidy(++done);
  }
  Study study = checkpoints.read_notes(done);
  study.importance.text_name = texts.name;
  study.importance.chunks = texts.calibration.count();
  study.importance.chunk_tokens = texts.calibration.length;
  return study;
}

}  // namespace shoal::fit
