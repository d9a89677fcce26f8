#include "coordinator/fit/trials.h"

#include <algorithm>
#include <utility>

#include "coordinator/fit/pruning.h"
#include "engine/base/statistics.h"
#include "engine/gguf/tensor_name.h"

namespace shoal::fit {
namespace {

// In sixteenths. The search tries nothing under the last.
constexpr uint32_t kTriedParts[] = {15, 14, 12, 10, 8};

std::vector<uint32_t> counts_to_try(const MoeConfig& moe) {
  std::vector<uint32_t> counts;
  for (const uint32_t part : kTriedParts) {
    const uint32_t count = std::max(moe.experts * part / 16, moe.experts_used);
    if (count < (counts.empty() ? moe.experts : counts.back())) counts.push_back(count);
  }
  return counts;
}

// A layer's matrices in their coarse types, each of which can change places with the layer's own.
class CoarseMatrices {
 public:
  CoarseMatrices(Backend& backend, const Model& weighed, LoneLayer& layer, unsigned threads) {
    for (const auto& [own, slices] : layer.matrices()) {
      const hub::SourceTensor& tensor = weighed.tensors()[slices.front().part];
      const std::optional<WeightType> type = coarse_type(tensor);
      if (!type) continue;
      MatrixShape shape = own->shape;
      shape.type = *type;
      Matrix coarse = backend.allocate_matrix(shape);
      for (uint32_t place = 0; const TensorSlice& slice : slices) {
        // Some files interleave the rows of two matrices.
        std::vector<std::byte> blocks;
        for (const TensorSlice& run : slice.stored_rows()) {
          const uint64_t first = run.offset / encoded_size(run.type, run.columns);
          const std::vector<std::byte> more = encode_rows(tensor, *type, first, run.rows, threads);
          blocks.insert(blocks.end(), more.begin(), more.end());
        }
        backend.load_rows(coarse, place++, 0, blocks);
      }
      pairs_.push_back({slices.front().part, own, std::move(coarse)});
    }
  }

  // Of that tensor, or of all. A second call undoes the first.
  void swap(std::optional<uint32_t> tensor = {}) {
    for (Pair& pair : pairs_) {
      if (pair.tensor == tensor.value_or(pair.tensor)) std::swap(*pair.in_layer, pair.aside);
    }
  }

 private:
  struct Pair {
    uint32_t tensor;
    Matrix* in_layer;
    Matrix aside;
  };

  std::vector<Pair> pairs_;
};

}  // namespace

Trials::Trials(const Model& model, const Texts& texts, unsigned threads,
               Listener::Progress progress)
    : model_(model),
      texts_(texts),
      threads_(threads),
      progress_(std::move(progress)),
      expert_counts_(counts_to_try(layout_.config.moe)) {
  const auto add = [&](Use use, const quality::Chunks& chunks, uint32_t subject) {
    for (uint32_t index = 0; index < chunks.count(); ++index) {
      passages_.push_back({use, chunks.chunk(index), subject});
    }
  };
  add(Use::kCalibration, texts.calibration, 0);
  add(Use::kHeldOut, texts.held_out, 0);
  add(Use::kUnpruned, texts.trial, 0);
  for (const uint32_t count : expert_counts_) add(Use::kPruned, texts.trial, count);
  passages_.push_back({Use::kUnrounded, texts.probe});
  passages_.push_back({Use::kAllCoarse, texts.probe});
  for (uint32_t place = 0; place < model.tensors().size(); ++place) {
    const hub::SourceTensor& tensor = model.tensors()[place];
    std::optional<uint32_t> stage = gguf::parse_tensor_name(tensor.name).layer;
    // No prediction depends on the MTP head.
    if (stage && *stage >= layout_.config.layers()) continue;
    if (place == layout_.head().part) stage = stages();
    if (place == layout_.embedding.part) stage = 0;
    if (stage && coarse_type(tensor))
      passages_.push_back({Use::kOneCoarse, texts.probe, place, *stage});
  }
  std::ranges::stable_sort(passages_, {}, &Passage::first_stage);
  rows_in_all_ = rows_before(stages());
}

uint64_t Trials::rows_before(uint32_t stage) const {
  uint64_t rows = 0;
  for (const Passage& passage : passages_) {
    rows += passage.tokens.size() * (stage - std::min(stage, passage.first_stage));
  }
  return rows;
}

ActivationLayout Trials::results_of(uint32_t stage) const {
  const uint32_t width = LoneLayer::input_width(layout_.config, stage + 1);
  ActivationLayout results;
  for (const Passage& passage : passages_) {
    if (passage.first_stage <= stage) results.add(passage.tokens.size() * width);
  }
  return results;
}

Study Trials::run_stage(uint32_t index, const ActivationReader* earlier,
                        ActivationWriter& results) {
  const Stage stage{index, earlier, &results};
  rows_done_ = rows_before(index);
  Study study;
  {
    LoneLayer layer = load(model_, layout_, index);
    Gathered gathered = gather(layer, stage);
    study.importance = std::move(gathered.importance);
    Model weighed = model_;
    study.importance.weigh(weighed.tensors());
    for (const auto& [place, profile] : gathered.profiles) {
      const hub::SourceTensor& tensor = weighed.tensors()[place];
      study.errors[tensor.name] = errors_of(tensor, &profile, threads_);
    }
    pass_all(passages_for(Use::kHeldOut, index), layer, stage);
    pass_all(passages_for(Use::kUnpruned, index), layer, stage);
    try_rounding(weighed, layer, stage);
  }
  try_pruning(study.importance, stage);
  return study;
}

Study Trials::conclude(const ActivationReader& states, const hub::ImportanceMatrix& importance) {
  Model weighed = model_;
  importance.weigh(weighed.tensors());
  const auto all_for = [&](Use use, std::optional<uint32_t> subject = {}) {
    return predictor(weighed, passages_for(use, stages(), subject), states);
  };
  const auto compare = [&](const char* label, Use base, std::span<const Predictor> others) {
    return divergences(*backend_, layout_.config, all_for(base), others, threads_,
                       [&](uint64_t done, uint64_t total) { progress_(label, done, total); });
  };
  Study study;

  const std::vector<size_t> probes = passages_for(Use::kOneCoarse, stages());
  std::vector<Predictor> rounded;
  for (const size_t probe : probes) rounded.push_back(predictor(weighed, {probe}, states));
  rounded.push_back(all_for(Use::kAllCoarse));
  const std::vector<std::vector<double>> of_rounded =
      compare("scoring rounded tensors", Use::kUnrounded, rounded);
  for (size_t i = 0; i < probes.size(); ++i) {
    study.when_coarse[model_.tensors()[passages_[probes[i]].subject].name] = mean(of_rounded[i]);
  }
  study.when_all_coarse = mean(of_rounded.back());

  if (!expert_counts_.empty()) {
    std::vector<Predictor> pruned;
    for (const uint32_t count : expert_counts_) pruned.push_back(all_for(Use::kPruned, count));
    for (size_t i = 0; const std::vector<double>& rows :
                       compare("scoring pruned models", Use::kUnpruned, pruned)) {
      study.when_pruned[expert_counts_[i++]] = mean(rows);
    }
  }
  for (const size_t passage : passages_for(Use::kHeldOut, stages())) {
    append_scored(texts_.held_out, states.read(passage), study.held_out_states);
  }
  return study;
}

std::vector<size_t> Trials::passages_for(Use use, uint32_t stage,
                                         std::optional<uint32_t> subject) const {
  std::vector<size_t> found;
  for (size_t index = 0; index < passages_.size(); ++index) {
    const Passage& passage = passages_[index];
    if (passage.use != use || passage.first_stage > stage) continue;
    if (passage.subject == subject.value_or(passage.subject)) found.push_back(index);
  }
  return found;
}

WeightType Trials::type_for(const Passage& passage, uint32_t tensor) const {
  const hub::SourceTensor& source = model_.tensors()[tensor];
  const bool is_coarse = passage.use == Use::kAllCoarse ||
                         (passage.use == Use::kOneCoarse && passage.subject == tensor);
  return is_coarse ? coarse_type(source).value_or(source.type) : source.type;
}

std::vector<float> Trials::input_of(size_t passage, const Stage& stage) const {
  const Passage& own = passages_[passage];
  if (stage.index == 0) {
    const uint32_t table = layout_.embedding.part;
    return embeddings_of(model_.tensors()[table], type_for(own, table), own.tokens);
  }
  const bool begins_here = own.first_stage == stage.index;
  return stage.earlier->read(begins_here ? passages_for(Use::kUnrounded, 0).front() : passage);
}

std::vector<float> Trials::pass(size_t passage, LoneLayer& layer, const Stage& stage) {
  const std::span<const Token> tokens = passages_[passage].tokens;
  std::vector<float> result = layer.run(tokens, input_of(passage, stage));
  stage.results->write(passage, result);
  progress_("calibrating", rows_done_ += tokens.size(), rows_in_all_);
  return result;
}

void Trials::pass_all(std::span<const size_t> passages, LoneLayer& layer, const Stage& stage) {
  for (const size_t passage : passages) pass(passage, layer, stage);
}

Gathered Trials::gather(LoneLayer& layer, const Stage& stage) {
  const size_t width = layout_.config.width;
  gatherer_.watch(layer.matrices());
  for (const size_t passage : passages_for(Use::kCalibration, stage.index)) {
    const std::vector<float> result = pass(passage, layer, stage);
    if (stage.index + 1 != stages()) continue;
    for (size_t first = 0; first < result.size(); first += width) {
      gatherer_.add_input(layout_.head().part, std::span(result).subspan(first, width));
    }
    if (!layout_.mtp) continue;
    const TensorSlice& table = layout_.mtp->embedding ? layout_.mtp->embedding : layout_.embedding;
    layer.run_mtp_head(
        embeddings_of(model_.tensors()[table.part], table.type, passages_[passage].tokens),
        input_of(passage, stage));
  }
  return gatherer_.finish();
}

void Trials::try_rounding(const Model& weighed, LoneLayer& layer, const Stage& stage) {
  CoarseMatrices coarse(*backend_, weighed, layer, threads_);
  coarse.swap();
  pass_all(passages_for(Use::kAllCoarse, stage.index), layer, stage);
  coarse.swap();

  pass_all(passages_for(Use::kUnrounded, stage.index), layer, stage);
  gatherer_.hold_routes(true);
  for (const size_t probe : passages_for(Use::kOneCoarse, stage.index)) {
    coarse.swap(passages_[probe].subject);
    pass(probe, layer, stage);
    coarse.swap(passages_[probe].subject);
  }
  gatherer_.hold_routes(false);
}

void Trials::try_pruning(const hub::ImportanceMatrix& importance, const Stage& stage) {
  for (const uint32_t count : expert_counts_) {
    const Model pruned = prune(model_, count, importance);
    const ModelLayout layout = pruned.layout();
    LoneLayer layer = load(pruned, layout, stage.index);
    pass_all(passages_for(Use::kPruned, stage.index, count), layer, stage);
  }
}

LoneLayer Trials::load(const Model& model, const ModelLayout& layout, uint32_t stage) {
  return {*backend_, model.reader(), layout, stage, texts_.calibration.length, CacheType::kF32};
}

Predictor Trials::predictor(const Model& weighed, std::vector<size_t> passages,
                            const ActivationReader& states) const {
  const uint32_t head = layout_.head().part;
  const WeightType type = type_for(passages_[passages.front()], head);
  return {&weighed.tensors()[head], type, [this, passages = std::move(passages), &states] {
            std::vector<float> all;
            for (const size_t passage : passages) {
              const std::vector<float> rows = input_of(passage, {stages(), &states, nullptr});
              const size_t skipped = passages_[passage].tokens.size() / 8 * layout_.config.width;
              all.insert(all.end(), rows.begin() + static_cast<ptrdiff_t>(skipped), rows.end());
            }
            return all;
          }};
}

}  // namespace shoal::fit
