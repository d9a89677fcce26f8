#include "engine/model/layout.h"

#include <algorithm>
#include <set>
#include <utility>
#include <variant>

#include "engine/base/error.h"
#include "engine/model/file_tensors.h"
#include "engine/model/head_file.h"

namespace shoal {
namespace {

LayerLayout take_layer(const Layer& blocks, const TensorsUnder& tensors, const Streams& streams,
                       uint32_t width) {
  LayerLayout layer;
  for (const Block& block : blocks) {
    const ReaderLayout reader =
        streams.take_reader(tensors, {block.norm, block.mixer}, width, /*writes=*/true);
    const auto take_tensors = [&](const auto& body) { return body.take_tensors(tensors, width); };
    layer.emplace_back(std::visit(take_tensors, block.body)).reader = reader;
  }
  tensors.source.refuse_leftovers(tensors.prefix);
  return layer;
}

EncoderEndsLayout take_ends(ModelConfig& config, const TensorsUnder& top) {
  const uint32_t width = config.width;
  EncoderEndsLayout ends;
  ends.positions = top.take("position_embd.weight", width, config.context);
  ends.parts = top.source.take_first_rows("token_types.weight", width, 2);
  // Such files seldom say how they are pooled.
  if (top.has("cls.output.weight")) config.summary = Summary::kScore;
  if (config.summary == Summary::kScore) {
    if (!top.has("cls.weight")) {
      fail(
          "the file lacks cls.weight, the pooler that its scores were trained with, as files from "
          "llama.cpp's converter do; make one from the safetensors, with -hf or `shoal convert`");
    }
    ends.pooler = top.take("cls.weight", width, width);
    ends.pooler_bias = top.take("cls.bias", width);
    ends.scorer = top.take("cls.output.weight", width);
    ends.scorer_bias = top.take("cls.output.bias", 1);
  }
  top.source.refuse_leftovers("cls");
  return ends;
}

}  // namespace

MtpLayout take_mtp(const ModelConfig& config, const ReaderLayout& model_exit,
                   const TensorsUnder& tensors) {
  if (config.mtp_layer.empty()) fail("that of ", config.architecture, " models is not supported");
  const uint32_t width = config.width;
  const Streams& streams = config.mtp_streams;
  MtpLayout head{
      .projection = tensors.take("nextn.eh_proj.weight", 2 * width, width),
      .embedding_norm = tensors.take("nextn.enorm.weight", width),
      .state_norm = tensors.take_reshaped("nextn.hnorm.weight", streams.norm_width(width)),
      .embedding = tensors.take_if_present("nextn.embed_tokens.weight", width, config.vocabulary),
      .output = tensors.take_if_present("nextn.shared_head_head.weight", width, config.vocabulary)};
  if (!config.mtp_exit.mixer.empty()) {
    head.exit = streams.take_reader(tensors, config.mtp_exit, width, /*writes=*/false);
  } else if (const TensorSlice norm =
                 tensors.under(config.mtp_exit.norm).take_if_present(".weight", width)) {
    head.exit = model_exit;
    head.exit.norm = norm;
  }
  // The layer comes last, since it refuses whatever is left under its prefix.
  head.layer = take_layer(config.mtp_layer, tensors, streams, width);
  return head;
}

std::span<const NetworkLayout> experts_of(const LayerLayout& layer) {
  for (const BlockLayout& block : layer) {
    if (!block.experts.empty()) return block.experts;
  }
  return {};
}

const MtpLayout& ModelLayout::require_mtp() const {
  if (mtp) return *mtp;
  if (!mtp_fault.empty()) fail("the model's MTP head cannot be used: ", mtp_fault);
  fail(
      "the model file has no MTP head; use a file that keeps it, a head's own file as -md, or "
      "--spec-type ngram-mod");
}

ModelLayout lay_out(ModelConfig config, TensorSource& tensors) {
  const TensorsUnder top{tensors, ""};
  // Field by field: GCC 12 frees a default member twice if a later one's initializer throws.
  ModelLayout layout;
  layout.embedding = top.take(kEmbeddingTensor, config.width, config.vocabulary);
  if (config.is_encoder) {
    layout.entry =
        config.streams.take_reader(top, {"token_embd_norm"}, config.width, /*writes=*/false);
    layout.ends = take_ends(config, top);
  } else {
    layout.exit = config.streams.take_reader(top, config.exit, config.width, /*writes=*/false);
  }
  const TensorSlice output = top.take_if_present("output.weight", config.width, config.vocabulary);
  if (config.generates()) layout.output = output;
  layout.rope_divisors = top.take_if_present("rope_freqs.weight", config.rope.size / 2);
  tensors.refuse_leftovers("output");
  for (uint32_t index = 0; const Layer& layer : config.trunk) {
    layout.layers.push_back(
        take_layer(layer, tensors_of_layer(tensors, index++), config.streams, config.width));
  }
  if (const TensorsUnder head = tensors_of_layer(tensors, config.layers());
      config.generates() && head.has("nextn.eh_proj.weight")) {
    // No answer depends on the head, so its faults matter only to those who ask for it.
    try {
      layout.mtp = take_mtp(config, layout.exit, head);
    } catch (const Error& error) {
      layout.mtp_fault = error.what();
    }
  }
  if (!layout.mtp) config.mtp_layer.clear();
  layout.config = std::move(config);
  return layout;
}

ModelLayout read_layout(const gguf::Metadata& metadata, std::span<const gguf::TensorInfo> tensors,
                        const RopeOverrides& rope) {
  if (holds_only_a_head(tensors)) {
    fail("the file holds only an MTP head, and no model; give it as -md, beside its model");
  }
  FileTensors source(tensors);
  return lay_out(source.config(metadata, rope), source);
}

std::vector<WeightType> weight_types(const ModelLayout& layout) {
  std::set<WeightType> types = {layout.embedding.type};
  const auto add = [&](const TensorSlice& matrix) {
    if (matrix) types.insert(matrix.type);
  };
  const auto add_layer = [&](const LayerLayout& layer) {
    for (const BlockLayout& block : layer) BlockLayout::each_matrix(add, block);
    for (const auto& expert : experts_of(layer)) NetworkLayout::each_matrix(add, expert);
  };
  add(layout.head());
  ReaderLayout::each_matrix(add, layout.exit);
  std::ranges::for_each(layout.layers, add_layer);
  if (layout.mtp) {
    MtpLayout::each_matrix(add, *layout.mtp);
    add_layer(layout.mtp->layer);
  }
  return {types.begin(), types.end()};
}

}  // namespace shoal
