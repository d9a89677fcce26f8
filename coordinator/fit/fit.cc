#include "coordinator/fit/fit.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <utility>

#include "coordinator/convert/output.h"
#include "coordinator/fit/calibration.h"
#include "coordinator/fit/judge.h"
#include "coordinator/fit/pruning.h"
#include "engine/base/atomic_file.h"
#include "engine/base/size_text.h"
#include "engine/base/statistics.h"
#include "engine/gguf/tensor_name.h"

namespace shoal::fit {
namespace {

constexpr uint32_t kMostCountsTried = 64;

// Rounded up, and as --size takes it.
std::string size_flag(uint64_t bytes) {
  const int shift = bytes >= 10 << 20 ? 20 : 10;
  return concat("--size ", ceil_div(bytes, uint64_t{1} << shift), shift == 20 ? "M" : "K");
}

// From the most down, and no further than to a half, which is where trials end.
std::vector<uint32_t> counts_to_choose_from(const MoeConfig& moe, uint32_t least,
                                            const FitOptions& options) {
  if (options.kept_experts != 0) return {options.kept_experts};
  std::vector<uint32_t> counts = {moe.experts};
  if (!options.texts || moe.experts == 0) return counts;
  const uint32_t step = ceil_div(moe.experts, 2 * kMostCountsTried);
  while (counts.back() >= std::max(least, moe.experts / 2) + step)
    counts.push_back(counts.back() - step);
  return counts;
}

double bits_of(const Option& option) {
  return static_cast<double>(encoded_size(option.type, 256)) / 32;
}

void keep_at_least(double bits, Menu& menu) {
  const WeightType own = menu.options.front().type;
  std::erase_if(menu.options,
                [&](const Option& each) { return each.type != own && bits_of(each) < bits; });
}

void narrow_menus(const Model& source, const ModelLayout& layout, const FitOptions& options,
                  std::span<Menu> menus) {
  // With neither a trial nor an importance matrix, fewer bits may ruin it, and nothing would tell.
  for (size_t place = 0; place < menus.size(); ++place) {
    const std::string& name = source.tensors()[place].name;
    const std::optional<uint32_t> layer = gguf::parse_tensor_name(name).layer;
    const bool is_tried = options.texts && layer.value_or(0) < layout.config.layers();
    const bool is_known =
        is_tried || (options.importance && options.importance->tensors.contains(name));
    if (!is_known) keep_at_least(3, menus[place]);
  }
  // No trial tries an n-gram table, which is so large that the search would always take from it.
  const TensorSlice table = table_of(layout, whole_share(layout.config));
  if (!table) return;
  keep_at_least(4, menus[table.part]);
  if (!options.budget.is_served) return;
  // Workers leave it on their disks. It takes none of their memory, and more than Q8_0 is waste.
  std::vector<Option>& choices = menus[table.part].options;
  const auto eight_bits = std::ranges::find(choices, WeightType::kQ8_0, &Option::type);
  choices = {eight_bits != choices.end() ? *eight_bits : choices.front()};
}

class Fitter {
 public:
  Fitter(const gguf::File& file, const FitOptions& options, const Listener& listener)
      : file_(file), options_(options), listener_(listener) {}

  Fitted run() {
    check_expert_count();
    if (options_.importance) options_.importance->refuse_if_foreign(source_.tensors());
    if (!options_.importance_output.empty()) check_output(options_.importance_output, 0);
    // An importance matrix is worth having whatever the budget.
    if (!options_.dry_run || options_.importance_output.empty()) check_budget();
    learn();
    const Chosen chosen = choose();
    Fitted fitted = describe(chosen);
    if (!options_.texts && fitted.file.bits_per_weight() < 3) {
      listener_.warning("so few bits may ruin the model, and only a text (-f) would tell");
    }
    if (options_.dry_run) return fitted;
    const std::string label = options_.output.filename();
    chosen.model.writer(chosen.choice.types)
        .write(
            options_.output, options_.threads,
            [&](uint64_t done, uint64_t total) { listener_.bytes(label, done, total); },
            permissions_of(options_.output));
    if (!options_.texts) return fitted;
    fitted.divergences = judge(gguf::File(options_.output), options_.texts->held_out, source_,
                               study_.held_out_states, options_.threads, listener_.tokens);
    if (mean(fitted.divergences) > options_.most_divergence) {
      listener_.warning("the file is worse than was expected, and over the --max-divergence");
    }
    return fitted;
  }

 private:
  const MoeConfig& moe() const { return layout_.config.moe; }
  bool is_told_to_prune() const {
    return options_.kept_experts != 0 && options_.kept_experts != moe().experts;
  }

  mode_t permissions_of(const std::filesystem::path& output) const {
    return hub::permissions_after(gguf::part_paths(file_.parts()[0].mapping.path()), output);
  }

  void check_expert_count() const {
    const uint32_t kept = options_.kept_experts;
    if (kept == 0) return;
    if (moe().experts == 0) fail("--keep-experts needs a model with routed experts");
    if (kept < moe().experts_used || kept > moe().experts) {
      fail("--keep-experts must be from the ", moe().experts_used, " that a token uses to the ",
           moe().experts, " that a layer has, not ", kept);
    }
    const auto has_scores = [](const auto& each) { return !each.second.saliency.empty(); };
    if (!is_told_to_prune() || options_.texts ||
        (options_.importance && std::ranges::any_of(options_.importance->tensors, has_scores))) {
      return;
    }
    fail(
        "--keep-experts needs the experts' scores; give -f, or an --imatrix that `shoal fit` "
        "saved");
  }

  // Calibration may take hours, so whatever would stop the writing is found first.
  void check_output(const std::filesystem::path& output, uint64_t bytes) const {
    for (const gguf::File::Part& part : file_.parts()) {
      hub::refuse_to_replace(part.mapping.path(), output);
    }
    const AtomicFile never_committed(output, bytes);
  }

  void check_budget() const {
    // Only with all the experts that it may keep does a file fill a large budget.
    std::optional<Chosen> like = choose_by_size_alone(most_experts());
    if (!like) like = choose_by_size_alone(fewest_experts());
    if (!options_.dry_run) check_output(options_.output, like ? like->choice.file_bytes : 0);
    const Choice whole{source_.types(), source_.writer(source_.types()).file_bytes()};
    if (!options_.dry_run && !is_told_to_prune() && options_.budget.holds(source_, whole)) {
      fail(
          "the model fits as it is, so there is nothing to make; for a smaller file, give a "
          "--size ",
          "under its ", size_text(static_cast<double>(whole.file_bytes)));
    }
    if (!like) refuse_as_too_small();
  }

  [[noreturn]] void refuse_as_too_small() const {
    const Chosen least = chooser_of(rough_menus(), fewest_experts()).smallest();
    if (options_.budget.why_unserved) {
      fail("the workers cannot serve even the smallest file of this model, of ",
           size_text(static_cast<double>(least.choice.file_bytes)), ": ",
           options_.budget.why_unserved(least.model.layout_with(least.choice.types)));
    }
    fail("the budget is too small for any file of this model: the least is ",
         size_flag(least.choice.file_bytes),
         options_.texts        ? ", and a dry run with that tells the least that is any good"
         : options_.importance ? ""
                               : ", or less with a text to calibrate on");
  }

  // Before anything is known of damage, fewer bits stand for more.
  std::vector<Menu> rough_menus() const {
    std::vector<Menu> menus;
    for (const hub::SourceTensor& tensor : source_.tensors()) {
      Menu& menu = menus.emplace_back();
      for (const WeightType type : types_for(tensor)) {
        menu.options.push_back({type, 1.0 / static_cast<double>(encoded_size(type, 256))});
      }
    }
    narrow_menus(source_, layout_, options_, menus);
    return menus;
  }

  std::array<uint32_t, 1> most_experts() const {
    return {counts_to_choose_from(moe(), moe().experts_used, options_).front()};
  }
  std::array<uint32_t, 1> fewest_experts() const {
    return {counts_to_choose_from(moe(), moe().experts_used, options_).back()};
  }

  // It borrows both.
  Chooser chooser_of(std::span<const Menu> menus, std::span<const uint32_t> counts) const {
    return {source_, menus, counts, scores(), study_.when_pruned};
  }

  std::optional<Chosen> choose_by_size_alone(std::span<const uint32_t> counts) const {
    return chooser_of(rough_menus(), counts).best_within(options_.budget);
  }

  void learn() {
    if (options_.texts) {
      study_ = calibrate(file_, source_, *options_.texts, options_.cache_dir, options_.threads,
                         listener_);
      if (const auto& path = options_.importance_output; !path.empty()) {
        study_.importance.write(path, permissions_of(path));
        listener_.notice(concat("the importance matrix is in ", path.string()));
      }
    } else {
      listener_.notice(concat("with no text (-f), types are chosen from the weights",
                              options_.importance ? " and the importance matrix" : "", " alone",
                              moe().experts == 0 || is_told_to_prune() ? "" : ", nothing is pruned",
                              ", and the result is not measured"));
    }
    study_.importance.weigh(source_.tensors());
    if (options_.importance) options_.importance->weigh(source_.tensors());
  }

  // What pruning costs has been measured in the text's own order of the experts.
  const hub::ImportanceMatrix& scores() const {
    return options_.texts || !options_.importance ? study_.importance : *options_.importance;
  }

  Chosen choose() const {
    const uint32_t least = coverage_of(layout_.config, scores()).least_kept;
    if (is_told_to_prune() && options_.kept_experts < least) {
      fail("the text left so many experts unreached, and so without scores, that at least ", least,
           " must be kept; give a longer or more varied text");
    }
    std::vector<Menu> menus =
        menus_of(source_, options_.texts ? &study_ : nullptr, options_.threads);
    narrow_menus(source_, layout_, options_, menus);
    const std::vector<uint32_t> counts = counts_to_choose_from(moe(), least, options_);
    const Chooser chooser = chooser_of(menus, counts);
    std::optional<Chosen> chosen = chooser.best_within(options_.budget);
    if (chosen && chosen->choice.measured_damage <= options_.most_divergence)
      return std::move(*chosen);

    if (!chosen && !choose_by_size_alone(fewest_experts())) refuse_as_too_small();
    const std::optional<uint64_t> enough = chooser.least_bytes_within(options_.most_divergence);
    std::string advice =
        enough ? concat("the least that would do is ", size_flag(*enough))
               : std::string(is_told_to_prune() ? "no size would do with so few experts"
                                                : "even the source's own types are over that");
    if (enough && options_.budget.is_served) advice += ", which needs more memory or a smaller -c";
    if (!chosen) fail("the budget is too small for any file of this model; ", advice);
    fail("the budget would ruin the model: its best file takes ",
         size_text(static_cast<double>(chosen->choice.file_bytes)),
         ", with an expected KL divergence of ", std::setprecision(3),
         chosen->choice.measured_damage, ", which is over the --max-divergence of ",
         options_.most_divergence, "; ", advice);
  }

  Fitted describe(const Chosen& chosen) const {
    const Types& types = chosen.choice.types;
    Fitted fitted;
    fitted.layout = chosen.model.layout_with(types);
    fitted.source_experts = moe().experts;
    fitted.file.file_bytes = chosen.choice.file_bytes;
    for (size_t place = 0; const hub::SourceTensor& tensor : chosen.model.tensors()) {
      const WeightType type = types[place++];
      fitted.file.tensors.push_back({tensor.name, tensor.values(), tensor.type, type, type});
    }
    if (options_.texts || is_told_to_prune()) {
      fitted.unreached_experts = coverage_of(layout_.config, scores()).unreached;
    }
    if (options_.texts) fitted.expected_divergence = std::max(chosen.choice.measured_damage, 0.0);
    return fitted;
  }

  const gguf::File& file_;
  const FitOptions& options_;
  const Listener& listener_;
  Model source_{file_};
  ModelLayout layout_ = source_.layout();
  Study study_;
};

}  // namespace

Fitted fit(const gguf::File& source, const FitOptions& options, const Listener& listener) {
  return Fitter(source, options, listener).run();
}

}  // namespace shoal::fit
