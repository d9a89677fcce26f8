#include "engine/model/head_file.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/model/families/families.h"
#include "engine/model/file_tensors.h"

namespace shoal {
namespace {

// Without the copies of the model's that a converter adds, so that the file can be loaded alone.
std::vector<gguf::TensorInfo> own_tensors_of_head(const gguf::File& file,
                                                  const ModelConfig& config) {
  const gguf::Shape by_token = {config.width, config.vocabulary, 1, 1};
  std::vector<gguf::TensorInfo> own;
  for (const gguf::TensorInfo& tensor : file.tensors()) {
    if (tensor.name == kEmbeddingTensor || tensor.name == "output.weight") {
      if (tensor.shape == by_token) continue;
      fail("its ", tensor.name, " has the shape ", shape_text(tensor.shape),
           ", and the model's has ", shape_text(by_token));
    }
    if (tensor.name != "rope_freqs.weight") own.emplace_back(tensor).part += kFirstPartOfHead;
  }
  return own;
}

// The model's keys describe it, since those of a head's file have been seen to be wrong.
MtpLayout take_mtp_from(const gguf::File& file, const ModelConfig& config,
                        const ReaderLayout& model_exit) {
  const auto architecture = file.metadata().get<std::string_view>("general.architecture");
  if (families::find(architecture).describe != families::find(config.architecture).describe) {
    fail("it is for a ", architecture, " model, and this is a ", config.architecture, " model");
  }
  const std::vector<gguf::TensorInfo> own = own_tensors_of_head(file, config);
  FileTensors source(own);
  const TensorsUnder top{source, ""};
  const TensorsUnder layer = tensors_of_layer(source, config.layers());
  if (!layer.has("nextn.eh_proj.weight")) {
    fail("it is not for a model of ", config.layers(), " layers: it lacks the tensor ",
         layer.full("nextn.eh_proj.weight"));
  }
  // DeepSeek's head has a mixer of its own, under the name of the model's.
  const ReaderLayout exit =
      top.under(config.exit.norm).has(".weight")
          ? config.streams.take_reader(top, config.exit, config.width, /*writes=*/false)
          : model_exit;
  MtpLayout head = take_mtp(config, exit, layer);
  if (!head.exit.norm && exit.down) head.exit = exit;
  source.refuse_leftovers("");
  return head;
}

}  // namespace

bool holds_only_a_head(std::span<const gguf::TensorInfo> tensors) {
  const auto has = [&](std::string_view piece) {
    return std::ranges::any_of(tensors, [&](const gguf::TensorInfo& tensor) {
      return tensor.name.find(piece) != std::string::npos;
    });
  };
  return has(".nextn.") && !has("blk.0.");
}

ModelLayout read_layout_with_head(const gguf::File& file, const gguf::File& head_file,
                                  const RopeOverrides& rope) {
  FileTensors source(file.tensors());
  const ModelConfig config = source.config(file.metadata(), rope);
  ModelLayout layout = lay_out(config, source);
  layout.mtp = take_mtp_from(head_file, config, layout.exit);
  layout.mtp_fault.clear();
  layout.config.mtp_layer = config.mtp_layer;
  return layout;
}

std::vector<TensorSlice> extract_head_slices(std::vector<TensorSlice>& slices) {
  const auto is_of_head = [](const TensorSlice& slice) { return slice.part >= kFirstPartOfHead; };
  std::vector<TensorSlice> of_head;
  for (const TensorSlice& slice : slices) {
    if (is_of_head(slice)) of_head.emplace_back(slice).part -= kFirstPartOfHead;
  }
  std::erase_if(slices, is_of_head);
  return of_head;
}

}  // namespace shoal
