#include "coordinator/convert/tensors.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <variant>

namespace shoal::hub {
namespace {

// For each place, where its row or column comes from.
using Order = std::vector<uint64_t>;

SourceTensor map_values(SourceTensor tensor, float (*change)(float)) {
  tensor.read = [read = tensor.read, change](uint64_t row, std::span<float> values) {
    read(row, values);
    std::ranges::transform(values, values.begin(), change);
  };
  return tensor;
}

void expect_extent(const SourceTensor& tensor, size_t axis, uint64_t extent) {
  if (tensor.shape.at(axis) == extent) return;
  fail(tensor.label, " has a dimension of ", tensor.shape.at(axis), " where config.json calls for ",
       extent);
}

SourceTensor reorder_rows(SourceTensor tensor, const Order& order) {
  expect_extent(tensor, 1, order.size());
  expect_extent(tensor, 2, 1);
  tensor.read = [read = tensor.read, order](uint64_t row, std::span<float> values) {
    read(order[row], values);
  };
  return tensor;
}

SourceTensor reorder_columns(SourceTensor tensor, const Order& order) {
  expect_extent(tensor, 0, order.size());
  tensor.read = [read = tensor.read, order](uint64_t row, std::span<float> values) {
    std::vector<float> stored(values.size());
    read(row, stored);
    std::ranges::transform(order, values.begin(), [&](uint64_t from) { return stored[from]; });
  };
  return tensor;
}

// Of each matrix of a stack, the first or the second half of its rows.
SourceTensor half_of_each(SourceTensor stack, uint64_t rows, uint64_t half) {
  expect_extent(stack, 1, 2 * rows);
  stack.shape[1] = rows;
  stack.read = [read = stack.read, rows, half](uint64_t row, std::span<float> values) {
    read((row / rows * 2 + half) * rows + row % rows, values);
  };
  return stack;
}

SourceTensor stack_of(const std::vector<SourceTensor>& matrices) {
  SourceTensor stack = matrices.front();
  for (const SourceTensor& matrix : matrices) {
    expect_extent(matrix, 0, stack.shape[0]);
    expect_extent(matrix, 1, stack.shape[1]);
    expect_extent(matrix, 2, 1);
  }
  stack.shape[2] = matrices.size();
  stack.read = [matrices, rows = stack.shape[1]](uint64_t row, std::span<float> values) {
    matrices[row / rows].read(row % rows, values);
  };
  return stack;
}

bool same_values(const SourceTensor& one, const SourceTensor& other) {
  if (one.shape != other.shape) return false;
  std::vector<float> ones(one.shape[0]);
  std::vector<float> others(one.shape[0]);
  for (uint64_t row = 0; row < one.shape[1]; ++row) {
    one.read(row, ones);
    other.read(row, others);
    if (ones != others) return false;
  }
  return true;
}

// Checkpoints keep a key head's value heads together. In GGUF, value head j belongs to key head
// j mod key_heads. The heads follow `offset` places that stay put, and take `size` places each.
Order value_head_order(const DeltaNetConfig& net, uint64_t size, uint64_t offset = 0) {
  Order order(offset);
  std::iota(order.begin(), order.end(), 0);
  const uint64_t group = net.value_heads / net.key_heads;
  for (uint64_t head = 0; head < net.value_heads; ++head) {
    const uint64_t source = head % net.key_heads * group + head / net.key_heads;
    for (uint64_t i = 0; i < size; ++i) order.push_back(offset + source * size + i);
  }
  return order;
}

// Checkpoints rotate a head's first half against its second; Llama's GGUF rotates neighbours.
Order adjacent_pair_order(uint64_t heads, uint64_t head_size) {
  Order order;
  for (uint64_t head = 0; head < heads; ++head) {
    for (uint64_t i = 0; i < head_size; ++i) {
      order.push_back(head * head_size + i % 2 * (head_size / 2) + i / 2);
    }
  }
  return order;
}

// Takes each stored tensor once, so that whatever is left over shows.
class TensorConverter {
 public:
  TensorConverter(StoredTensors tensors, const Hyperparameters& hyperparameters)
      : left_(std::move(tensors)),
        hyperparameters_(hyperparameters),
        model_(hyperparameters.model) {}

  std::vector<SourceTensor> convert_all() && {
    add_embeddings();
    add_rope_divisors();
    for (uint32_t index = 0; index < model_.layers(); ++index) {
      add_layer(concat("model.layers.", index, '.'), block(index), model_.trunk[index]);
    }
    if (hyperparameters_.is_qwen35 && has_mtp_layer(left_)) add_mtp_layer(block(model_.layers()));
    if (!left_.empty()) {
      fail(left_.begin()->second.label, " has no place in the ", model_.architecture,
           " model that config.json describes");
    }
    return std::move(converted_);
  }

 private:
  static std::string block(uint32_t index) { return concat("blk.", index, '.'); }

  SourceTensor take(const std::string& name) {
    const auto node = left_.extract(name);
    if (node.empty()) fail("the checkpoint lacks the tensor ", name);
    return read_on_demand(node.mapped());
  }

  SourceTensor weight(const std::string& module) { return take(module + ".weight"); }

  void add(const std::string& name, SourceTensor tensor) {
    tensor.name = name;
    converted_.push_back(std::move(tensor));
  }

  void add_matrix(const std::string& name, const SourceTensor& matrix) {
    add(name + ".weight", matrix);
  }

  // Qwen3.5 stores how far a norm's weights lie from one.
  void add_norm(const std::string& name, const SourceTensor& norm) {
    add(name + ".weight", hyperparameters_.is_qwen35
                              ? map_values(norm, [](float offset) { return offset + 1; })
                              : norm);
  }

  void add_embeddings() {
    embedding_ = head_ = weight("model.embed_tokens");
    expect_extent(embedding_, 1, model_.vocabulary);
    add_matrix("token_embd", embedding_);
    add_norm("output_norm", weight("model.norm"));
    if ((hyperparameters_.tied_head || !model_.generates()) && !left_.contains("lm_head.weight"))
      return;
    // Some tied checkpoints store the embedding twice.
    head_ = weight("lm_head");
    if (!same_values(head_, embedding_)) add_matrix("output", head_);
  }

  void add_rope_divisors() {
    const std::vector<float>& divisors = hyperparameters_.rope_divisors;
    if (divisors.empty()) return;
    const auto read = [divisors](uint64_t /*row*/, std::span<float> values) {
      std::ranges::copy(divisors, values.begin());
    };
    add("rope_freqs.weight", {"RoPE's scaling", {divisors.size(), 1, 1, 1}, read});
  }

  void add_layer(const std::string& from, const std::string& to, const Layer& layer) {
    const auto add_block = [&](const Block& block, const char* norm) {
      add_norm(concat(to, block.norm), weight(from + norm));
      std::visit([&](const auto& body) { add_body(body, from, to); }, block.body);
    };
    add_block(layer.front(), "input_layernorm");
    add_block(layer.back(), "post_attention_layernorm");
  }

  void add_body(const Attention& body, const std::string& layer, const std::string& to) {
    const AttentionConfig& attention = body.shape;
    const std::string from = layer + "self_attn.";
    const auto paired = [&](const SourceTensor& matrix, uint32_t heads) {
      if (!model_.rope.adjacent) return matrix;
      return reorder_rows(matrix, adjacent_pair_order(heads, attention.head_size));
    };
    add_matrix(to + "attn_q", paired(weight(from + "q_proj"), attention.heads));
    add_matrix(to + "attn_k", paired(weight(from + "k_proj"), attention.kv_heads));
    add_matrix(to + "attn_v", weight(from + "v_proj"));
    add_matrix(to + "attn_output", weight(from + "o_proj"));
    if (model_.architecture == "qwen2") {
      for (const char part : {'q', 'k', 'v'}) {
        add(concat(to, "attn_", part, ".bias"), take(concat(from, part, "_proj.bias")));
      }
    }
    if (body.qk_norm != QkNorm::kNone) {
      add_norm(to + "attn_q_norm", weight(from + "q_norm"));
      add_norm(to + "attn_k_norm", weight(from + "k_norm"));
    }
  }

  void add_body(const DeltaNet& body, const std::string& layer, const std::string& to) {
    const DeltaNetConfig& net = body.shape;
    const std::string from = layer + "linear_attn.";
    const Order heads = value_head_order(net, 1);
    const Order values = value_head_order(net, net.head_size);
    const Order channels =
        value_head_order(net, net.head_size, net.conv_width() - net.value_width());
    add_matrix(to + "attn_qkv", reorder_rows(weight(from + "in_proj_qkv"), channels));
    add_matrix(to + "attn_gate", reorder_rows(weight(from + "in_proj_z"), values));
    add_matrix(to + "ssm_alpha", reorder_rows(weight(from + "in_proj_a"), heads));
    add_matrix(to + "ssm_beta", reorder_rows(weight(from + "in_proj_b"), heads));
    add_matrix(to + "ssm_out", reorder_columns(weight(from + "out_proj"), values));

    SourceTensor conv = weight(from + "conv1d");
    expect_extent(conv, 1, 1);
    std::swap(conv.shape[1], conv.shape[2]);
    add(to + "ssm_conv1d.weight", reorder_rows(conv, channels));
    const SourceTensor decay =
        map_values(take(from + "A_log"), [](float log) { return -std::exp(log); });
    add(to + "ssm_a", reorder_columns(decay, heads));
    add(to + "ssm_dt.bias", reorder_columns(take(from + "dt_bias"), heads));
    // The one norm that is stored as it is used.
    add(to + "ssm_norm.weight", weight(from + "norm"));
  }

  void add_body(const Dense& /*body*/, const std::string& layer, const std::string& to) {
    add_feed_forward(layer + "mlp.", to, "");
  }

  void add_body(const auto& /*body*/, const std::string& /*layer*/, const std::string& /*to*/) {
    fail("checkpoints of ", model_.architecture, " models cannot be converted; use a GGUF file");
  }

  void add_feed_forward(const std::string& from, const std::string& to, const char* suffix) {
    for (const char* part : {"gate", "up", "down"}) {
      add_matrix(concat(to, "ffn_", part, suffix), weight(concat(from, part, "_proj")));
    }
  }

  // Granite's checkpoints have names of their own for what others have under "mlp.". Those that
  // transformers 5 saves have changed some of them again.
  void rename_granites_experts(const std::string& layer) {
    for (const auto& [theirs, usual] : {std::pair{"router.layer.weight", "gate.weight"},
                                        {"router.weight", "gate.weight"},
                                        {"input_linear.weight", "experts.gate_up_proj"},
                                        {"experts.gate_up_proj", "experts.gate_up_proj"},
                                        {"output_linear.weight", "experts.down_proj"},
                                        {"experts.down_proj", "experts.down_proj"}}) {
      const std::string name = concat(layer, "mlp.", usual);
      if (left_.contains(name)) continue;
      auto node = left_.extract(concat(layer, "block_sparse_moe.", theirs));
      if (!node.empty()) left_.emplace(name, std::move(node.mapped()));
    }
  }

  void add_body(const Mixture& body, const std::string& layer, const std::string& to) {
    if (model_.architecture == "granitemoe") rename_granites_experts(layer);
    const std::string from = layer + "mlp.";
    add(to + "ffn_gate_inp.weight", weight(from + "gate"));
    if (const std::optional<SourceTensor> gate_up = take_packed(from + "experts.gate_up_proj")) {
      add_matrix(to + "ffn_gate_exps", half_of_each(*gate_up, body.expert.hidden, 0));
      add_matrix(to + "ffn_up_exps", half_of_each(*gate_up, body.expert.hidden, 1));
    } else {
      add_matrix(to + "ffn_gate_exps", take_experts(from, "gate_proj"));
      add_matrix(to + "ffn_up_exps", take_experts(from, "up_proj"));
    }
    add_matrix(to + "ffn_down_exps", take_experts(from, "down_proj"));
    if (!body.shared) return;
    add(to + "ffn_gate_inp_shexp.weight", weight(from + "shared_expert_gate"));
    add_feed_forward(from + "shared_expert.", to, "_shexp");
  }

  // The same matrix of all experts, if the checkpoint has them in one tensor.
  std::optional<SourceTensor> take_packed(const std::string& name) {
    if (left_.contains(name)) return take(name);
    if (left_.contains(name + ".weight")) return weight(name);
    return std::nullopt;
  }

  SourceTensor take_experts(const std::string& from, const char* part) {
    if (std::optional<SourceTensor> packed = take_packed(from + "experts." + part)) return *packed;
    std::vector<SourceTensor> matrices;
    for (uint32_t expert = 0; expert < model_.moe.experts; ++expert) {
      matrices.push_back(weight(concat(from, "experts.", expert, '.', part)));
    }
    return stack_of(matrices);
  }

  void add_mtp_layer(const std::string& to) {
    add_layer("mtp.layers.0.", to, model_.mtp_layer);
    add_matrix(to + "nextn.eh_proj", weight("mtp.fc"));
    add_norm(to + "nextn.enorm", weight("mtp.pre_fc_norm_embedding"));
    add_norm(to + "nextn.hnorm", weight("mtp.pre_fc_norm_hidden"));
    add_norm(to + "nextn.shared_head_norm", weight("mtp.norm"));
    add_mtp_table(to + "nextn.embed_tokens", embedding_,
                  {"mtp.embed_tokens", "mtp.layers.0.embed_tokens"});
    add_mtp_table(to + "nextn.shared_head_head", head_,
                  {"mtp.lm_head", "mtp.shared_head.head", "mtp.layers.0.shared_head.head"});
  }

  // A head with no such table uses the model's, so a mere copy of that is left out.
  void add_mtp_table(const std::string& name, const SourceTensor& shared,
                     std::initializer_list<std::string> spellings) {
    for (const std::string& module : spellings) {
      if (!left_.contains(module + ".weight")) continue;
      const SourceTensor table = weight(module);
      if (!same_values(table, shared)) add_matrix(name, table);
      return;
    }
  }

  StoredTensors left_;
  const Hyperparameters& hyperparameters_;
  const ModelConfig& model_;
  SourceTensor embedding_, head_;
  std::vector<SourceTensor> converted_;
};

}  // namespace

SourceTensor read_on_demand(const StoredTensor& stored) {
  if (stored.shape.size() >= gguf::kMaxDimensions) fail(stored.label, " has too many dimensions");
  SourceTensor tensor{.label = stored.label,
                      .read = std::bind_front(&StoredTensor::read_row, stored)};
  std::ranges::reverse_copy(stored.shape, tensor.shape.begin());
  return tensor;
}

bool has_mtp_layer(const StoredTensors& tensors) { return tensors.contains("mtp.fc.weight"); }

std::vector<SourceTensor> checkpoint_tensors(StoredTensors tensors,
                                             const Hyperparameters& hyperparameters) {
  return TensorConverter(std::move(tensors), hyperparameters).convert_all();
}

}  // namespace shoal::hub
