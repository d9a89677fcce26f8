"""What sets each architecture apart: its parts, its GGUF keys, and its settings in config.json.

synthetic.py and checkpoint.py write what all have in common, and ask here for the rest.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .presets import Preset

# A GGUF key is named without its architecture. A count of zero leaves a common key out.
Keys = dict[str, bool | int | float | str | list[int] | list[bool]]
Config = dict[str, Any]

_SIGMOID = 2  # as expert_gating_func says it


class Family:
    """A plain transformer, with a dense FFN or with experts."""

    pre_tokenizer = "qwen2"
    ffn_norm = "ffn_norm"
    rotated = 1.0  # the part of each head that RoPE turns
    adjacent_pairs = False  # a GGUF file has the rows that RoPE turns together side by side
    qkv_bias = False
    hybrid = False  # three layers in four are Gated DeltaNet, and attention has an output gate
    grouped_values = False  # the value heads of a key head lie together, not one in each round
    router_bias = False
    shared_gate: tuple[int, ...] | None = None  # its shape before the width, if there is one

    def qk_norm_widths(self, p: Preset) -> dict[str, int]:
        return {}

    def keys(self, p: Preset) -> Keys:
        return {}

    def config(self, p: Preset) -> Config:
        return {}


class Llama(Family):
    pre_tokenizer = "llama-bpe"
    adjacent_pairs = True

    def config(self, p: Preset) -> Config:
        # So short an original context has fast, slow and blended pairs that all show in a test.
        return {
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 128,
            }
        }


class Qwen2(Family):
    qkv_bias = True


class Qwen3(Family):
    def qk_norm_widths(self, p: Preset) -> dict[str, int]:
        return {"q": p.head_size, "k": p.head_size}

    def config(self, p: Preset) -> Config:
        experts = {
            "num_experts": p.experts,
            "num_experts_per_tok": p.experts_used,
            "moe_intermediate_size": p.ffn,
        }
        if self.hybrid:
            experts["shared_expert_intermediate_size"] = p.shared_ffn
        else:
            experts["norm_topk_prob"] = True
        return {"head_dim": p.head_size} | (experts if p.experts else {})


class _QwenHybrid(Qwen3):
    ffn_norm = "post_attention_norm"
    rotated = 0.25
    hybrid = True

    def keys(self, p: Preset) -> Keys:
        return {
            "full_attention_interval": 4,
            "ssm.conv_kernel": 4,
            "ssm.state_size": p.state,
            "ssm.group_count": p.key_heads,
            "ssm.time_step_rank": p.value_heads,
            "ssm.inner_size": p.value_heads * p.state,
        }

    def config(self, p: Preset) -> Config:
        return super().config(p) | {
            "layer_types": [
                "full_attention" if p.is_attention(i) else "linear_attention"
                for i in range(p.layers)
            ],
            "linear_conv_kernel_dim": 4,
            "linear_key_head_dim": p.state,
            "linear_value_head_dim": p.state,
            "linear_num_key_heads": p.key_heads,
            "linear_num_value_heads": p.value_heads,
        }


class Qwen3Next(_QwenHybrid):
    grouped_values = True
    shared_gate = (1,)

    def keys(self, p: Preset) -> Keys:
        if p.ssm_in:  # files of that age leave the pattern of layers unsaid
            return super().keys(p) | {"full_attention_interval": 0}
        recurrent = [not p.is_attention(layer) for layer in range(p.layers)]
        return super().keys(p) | {"attention.recurrent_layers": recurrent}

    def config(self, p: Preset) -> Config:
        return super().config(p) | {"partial_rotary_factor": self.rotated, "norm_topk_prob": True}


class Qwen35(_QwenHybrid):
    pre_tokenizer = "qwen35"
    shared_gate = ()

    @staticmethod
    def _rope_sections(p: Preset) -> list[int]:
        pairs = p.rotary_size // 2
        return [(pairs + 2) // 3, (pairs + 1) // 3, pairs // 3]

    def keys(self, p: Preset) -> Keys:
        return super().keys(p) | {
            "feed_forward_length": 0 if p.experts else p.ffn,
            "rope.dimension_sections": [*self._rope_sections(p), 0],
        }

    def config(self, p: Preset) -> Config:
        return super().config(p) | {
            "mtp_num_hidden_layers": 1,  # also where the weights lack it, as in many a fine-tune
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": p.rope_base,
                "partial_rotary_factor": self.rotated,
                "mrope_interleaved": True,
                "mrope_section": self._rope_sections(p),
            },
        }


class Granite(Family):
    pre_tokenizer = "refact"
    adjacent_pairs = True
    _ATTENTION, _EMBEDDING, _RESIDUAL, _LOGITS = 0.3, 2.5, 0.7, 1.25

    def keys(self, p: Preset) -> Keys:
        return {
            "attention.key_length": 0,
            "attention.value_length": 0,
            "expert_feed_forward_length": 0,
            "vocab_size": p.vocabulary,
            "attention.scale": self._ATTENTION,
            "embedding_scale": self._EMBEDDING,
            "residual_scale": self._RESIDUAL,
            "logit_scale": self._LOGITS,
        }

    def config(self, p: Preset) -> Config:
        config: Config = {
            "attention_multiplier": self._ATTENTION,
            "embedding_multiplier": self._EMBEDDING,
            "residual_multiplier": self._RESIDUAL,
            "logits_scaling": self._LOGITS,
        }
        if p.experts:
            config |= {"num_local_experts": p.experts, "num_experts_per_tok": p.experts_used}
        if p.shared_ffn:
            config["shared_intermediate_size"] = p.shared_ffn
        return config


class Glm4Moe(Family):
    pre_tokenizer = "glm4"
    ffn_norm = "post_attention_norm"
    rotated = 0.5
    qkv_bias = True
    router_bias = True
    _ROUTED_SCALE = 2.5

    def qk_norm_widths(self, p: Preset) -> dict[str, int]:
        return {"q": p.head_size, "k": p.head_size}

    def keys(self, p: Preset) -> Keys:
        return {
            "leading_dense_block_count": p.dense_layers,
            "expert_shared_feed_forward_length": 0,
            "expert_shared_count": p.shared_ffn // p.ffn,
            "expert_group_count": 1,
            "expert_group_used_count": 1,
            "expert_gating_func": _SIGMOID,
            "expert_weights_scale": self._ROUTED_SCALE,
            "expert_weights_norm": True,
        }

    def config(self, p: Preset) -> Config:
        return {
            "head_dim": p.head_size,
            "partial_rotary_factor": self.rotated,
            "attention_bias": True,
            "use_qk_norm": True,
            "first_k_dense_replace": p.dense_layers,
            "n_routed_experts": p.experts,
            "num_experts_per_tok": p.experts_used,
            "moe_intermediate_size": p.ffn,
            "n_shared_experts": p.shared_ffn // p.ffn,
            "routed_scaling_factor": self._ROUTED_SCALE,
            "norm_topk_prob": True,
            "num_nextn_predict_layers": int(p.mtp),
        }


class MiniMaxM2(Family):
    pre_tokenizer = "minimax-m2"
    rotated = 0.5
    router_bias = True

    def qk_norm_widths(self, p: Preset) -> dict[str, int]:
        return {"q": p.heads * p.head_size, "k": p.kv_heads * p.head_size}

    def keys(self, p: Preset) -> Keys:
        return {"expert_gating_func": _SIGMOID}

    def config(self, p: Preset) -> Config:
        return {
            "head_dim": p.head_size,
            "rotary_dim": p.rotary_size,
            "num_local_experts": p.experts,
            "num_experts_per_tok": p.experts_used,
            "scoring_func": "sigmoid",
        }


# By GGUF's name for the architecture.
FAMILIES: dict[str, Family] = {
    "llama": Llama(),
    "qwen2": Qwen2(),
    "qwen3": Qwen3(),
    "qwen3moe": Qwen3(),
    "qwen3next": Qwen3Next(),
    "qwen35": Qwen35(),
    "qwen35moe": Qwen35(),
    "granite": Granite(),
    "granitemoe": Granite(),
    "glm4moe": Glm4Moe(),
    "minimax-m2": MiniMaxM2(),
}
