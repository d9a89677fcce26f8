#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "coordinator/convert/importance.h"
#include "coordinator/fit/type_errors.h"
#include "engine/backend/observer.h"
#include "engine/runtime/lone_layer.h"

namespace shoal::fit {

// What calibration learns of some tensors.
struct Gathered {
  hub::ImportanceMatrix importance;
  std::map<uint32_t, InputProfile> profiles;  // by the tensor's place
};

// Sums up what a layer's matrices meet, and can hold its router to earlier choices. Borrows the
// model. One thread at a time may call.
class Gatherer final : public Observer {
 public:
  explicit Gatherer(const Model& model) : model_(model) {}

  // Until `finish`. The matrices are of the model's own layout.
  void watch(std::span<const LoneLayer::Held> matrices);
  // For a matrix that no back end multiplies by.
  void add_input(uint32_t tensor, std::span<const float> input) { add(tensor, 0, input); }
  Gathered finish();

  // While this is set, a router takes the experts that it last chose freely.
  void hold_routes(bool are_held) { routes_are_held_ = are_held; }

  bool is_watching() const override { return !tensor_of_.empty(); }
  void saw_input(const Matrix& matrix, uint32_t part, std::span<const float> input) override;
  void saw_result(const Matrix& down, uint32_t place, float weight,
                  std::span<const float> result) override;
  std::span<const uint32_t> overrule(std::span<const ExpertChoice> choices) override;

 private:
  struct Sums {
    hub::FloatArray squares;
    InputProfile profile;
    std::vector<double> counts, saliency;
  };

  void add(uint32_t tensor, uint32_t part, std::span<const float> input);

  const Model& model_;
  std::map<const Matrix*, uint32_t> tensor_of_;
  std::map<uint32_t, Sums> sums_;
  std::vector<float> remainders_;
  std::vector<uint32_t> routes_;
  bool routes_are_held_ = false;
};

}  // namespace shoal::fit
