// Turning a checkpoint's tensors into GGUF's: their names, their order of rows, and their values.
#pragma once

#include <vector>

#include "coordinator/convert/hyperparameters.h"
#include "coordinator/convert/safetensors.h"
#include "coordinator/convert/source_tensor.h"

namespace shoal::hub {

// With no name yet.
SourceTensor read_on_demand(const StoredTensor& stored);

// A fine-tune often drops the multi-token-prediction layer and leaves it in config.json.
bool has_mtp_layer(const StoredTensors& tensors);

// Throws an Error for a tensor that has no place in the model.
std::vector<SourceTensor> checkpoint_tensors(StoredTensors tensors,
                                             const Hyperparameters& hyperparameters);

}  // namespace shoal::hub
