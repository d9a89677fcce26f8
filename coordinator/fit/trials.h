#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/fit/activations.h"
#include "coordinator/fit/divergence.h"
#include "coordinator/fit/gatherer.h"
#include "coordinator/fit/listener.h"
#include "coordinator/fit/study.h"
#include "coordinator/fit/texts.h"

namespace shoal::fit {

// Takes a text through a model one layer at a time. Copies of some of it go along through changed
// models: one for each tensor that is rounded coarsely, and one for each count of experts. How far
// their predictions end up from the source's is what each change costs.
//
// A *stage* is a layer or, after the last, the model's end. Borrows the model and the texts. One
// thread at a time may call.
class Trials {
 public:
  Trials(const Model& model, const Texts& texts, unsigned threads, Listener::Progress progress);

  uint32_t stages() const { return layout_.config.layers() + 1; }
  ActivationLayout results_of(uint32_t stage) const;

  // `earlier` are the results of the stage before, if there is one.
  Study run_stage(uint32_t index, const ActivationReader* earlier, ActivationWriter& results);
  // Given the results of the last stage, and what that stage gathered.
  Study conclude(const ActivationReader& states, const hub::ImportanceMatrix& importance);

 private:
  enum class Use : uint8_t {
    kCalibration,
    kHeldOut,
    kUnpruned,
    kPruned,
    kUnrounded,  // the probe, in the source
    kAllCoarse,
    kOneCoarse,
  };

  struct Passage {
    Use use;
    std::span<const Token> tokens;
    uint32_t subject = 0;      // the experts that are kept, or the tensor that is coarse
    uint32_t first_stage = 0;  // before which it is the same as the unrounded probe
  };

  // The stage that is under way.
  struct Stage {
    uint32_t index;
    const ActivationReader* earlier;
    ActivationWriter* results;
  };

  // Summed over the stages before this one.
  uint64_t rows_before(uint32_t stage) const;
  // The passages that have begun by `stage`, with that use and, if one is given, that subject.
  std::vector<size_t> passages_for(Use use, uint32_t stage,
                                   std::optional<uint32_t> subject = {}) const;
  // The type that a passage meets a tensor in.
  WeightType type_for(const Passage& passage, uint32_t tensor) const;
  std::vector<float> input_of(size_t passage, const Stage& stage) const;
  std::vector<float> pass(size_t passage, LoneLayer& layer, const Stage& stage);
  void pass_all(std::span<const size_t> passages, LoneLayer& layer, const Stage& stage);

  Gathered gather(LoneLayer& layer, const Stage& stage);
  void try_rounding(const Model& weighed, LoneLayer& layer, const Stage& stage);
  void try_pruning(const hub::ImportanceMatrix& importance, const Stage& stage);
  LoneLayer load(const Model& model, const ModelLayout& layout, uint32_t stage);
  // Of the passages' rows but their first few, which have little context.
  Predictor predictor(const Model& weighed, std::vector<size_t> passages,
                      const ActivationReader& states) const;

  const Model& model_;
  const Texts& texts_;
  unsigned threads_;
  Listener::Progress progress_;
  uint64_t rows_done_ = 0;
  uint64_t rows_in_all_ = 0;
  ModelLayout layout_ = model_.layout();
  std::vector<uint32_t> expert_counts_;
  std::vector<Passage> passages_;  // in the order in which they begin
  Gatherer gatherer_{model_};
  std::unique_ptr<Backend> backend_ = make_observed_backend(threads_, gatherer_);
};

}  // namespace shoal::fit
