// Converting BERT's checkpoints, which share no key and no tensor's name with those that generate.
#pragma once

#include <vector>

#include "coordinator/convert/json_value.h"
#include "coordinator/convert/safetensors.h"
#include "coordinator/convert/source_tensor.h"
#include "engine/gguf/writer.h"
#include "engine/model/summary.h"

namespace shoal::hub {

bool is_bert(const JsonValue& config);

// `summary` is what its sentence modules say, if anything. Throws an Error for a model that the
// engine would not run as transformers does.
void add_bert_keys(const JsonValue& config, Summary summary, gguf::Writer& out);

// Throws an Error for a tensor that has no place in the model.
std::vector<SourceTensor> bert_tensors(const StoredTensors& tensors, const JsonValue& config);

}  // namespace shoal::hub
