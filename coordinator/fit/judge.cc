#include "coordinator/fit/judge.h"

#include "coordinator/fit/divergence.h"
#include "coordinator/fit/texts.h"
#include "engine/backend/devices.h"
#include "engine/runtime/lone_layer.h"

namespace shoal::fit {
namespace {

Predictor predictor_of(const Model& model, std::span<const float> states) {
  const hub::SourceTensor& head = model.tensors()[model.layout().head().part];
  return {&head, head.type, [states] { return std::vector(states.begin(), states.end()); }};
}

}  // namespace

std::vector<double> judge(const gguf::File& file, const quality::Chunks& text, const Model& source,
                          std::span<const float> source_states, unsigned threads,
                          const Listener::Progress& progress) {
  const Model model(file);
  const ModelLayout layout = model.layout();
  const auto backend = make_cpu_backend({.threads = threads});
  const hub::SourceTensor& table = model.tensors()[layout.embedding.part];
  std::vector<std::vector<float>> chunks;
  for (uint32_t index = 0; index < text.count(); ++index) {
    chunks.push_back(embeddings_of(table, table.type, text.chunk(index)));
  }
  const uint64_t stages = layout.config.layers() + 1;
  for (uint32_t stage = 0; stage < stages; ++stage) {
    LoneLayer layer(*backend, model.reader(), layout, stage, text.length, CacheType::kF16);
    for (uint32_t index = 0; index < text.count(); ++index) {
      chunks[index] = layer.run(text.chunk(index), chunks[index]);
    }
    progress("measuring", (stage + 1) * text.tokens.size(), stages * text.tokens.size());
  }
  std::vector<float> states;
  for (const std::vector<float>& rows : chunks) append_scored(text, rows, states);
  chunks.clear();
  const Predictor fitted[] = {predictor_of(model, states)};
  const auto on_band = [&](uint64_t done, uint64_t total) { progress("comparing", done, total); };
  return divergences(*backend, layout.config, predictor_of(source, source_states), fitted, threads,
                     on_band)
      .front();
}

}  // namespace shoal::fit
