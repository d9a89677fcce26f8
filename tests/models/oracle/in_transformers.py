"""A preset's GGUF file as a transformers model: the reverse of llama.cpp's converter."""

import re

import numpy as np
import torch
import transformers
from gguf import GGUFReader

from .. import model_path
from ..checkpoint import text_config
from ..presets import PRESETS
from ..synthetic import EPSILON
from ..weights import Floats

# The presets that transformers answers for, with its name for the kind of each.
MODEL_TYPES = {
    "tiny-granite": "granite",
    "tiny-granitemoe": "granitemoe",
    "tiny-granitemoe-shared": "granitemoeshared",
    "tiny-qwen3next": "qwen3_next",
    "tiny-qwen3next-ssm-in": "qwen3_next",
    "tiny-glm4moe": "glm4_moe",
    "tiny-glm4moe-mtp": "glm4_moe",
    "tiny-minimax-m2": "minimax_m2",
    "tiny-yarn": "qwen3",
    "tiny-yarn-unscaled": "qwen3",
    "tiny-linear-rope": "qwen3",
}

# A pattern for a parameter of a layer, and the tensors whose rows it holds, one after the other.
_LAYER_TENSORS = {
    r"input_layernorm.weight": r"attn_norm.weight",
    r"post_attention_layernorm.weight": r"{ffn_norm}.weight",
    r"self_attn.([qkv])_proj.(weight|bias)": r"attn_\1.\2",
    r"self_attn.([qk])_norm.weight": r"attn_\1_norm.weight",
    r"self_attn.o_proj.weight": r"attn_output.weight",
    r"linear_attn.in_proj_qkvz.weight": r"ssm_in.weight",
    r"linear_attn.in_proj_ba.weight": r"ssm_ba.weight",
    r"linear_attn.(conv1d|norm|out)(_proj)?.weight": r"ssm_\1.weight",
    r"linear_attn.dt_bias": r"ssm_dt.bias",
    r"linear_attn.A_log": r"ssm_a",
    r"mlp.(gate|up|down)_proj.weight": r"ffn_\1.weight",
    r"(mlp.gate|block_sparse_moe.router).weight": r"ffn_gate_inp.weight",
    r".*e_score_correction_bias": r"exp_probs_b.bias",
    r".*experts.gate_up_proj": r"ffn_gate_exps.weight ffn_up_exps.weight",
    r".*experts.down_proj": r"ffn_down_exps.weight",
    r"mlp.shared_expert_gate.weight": r"ffn_gate_inp_shexp.weight",
    r"mlp.shared_experts?.(gate|up|down)_proj.weight": r"ffn_\1_shexp.weight",
    r"shared_mlp.input_linear.weight": r"ffn_gate_shexp.weight ffn_up_shexp.weight",
    r"shared_mlp.output_linear.weight": r"ffn_down_shexp.weight",
}


class Loader:
    """Hands out each tensor of the file once, so that what is left shows what was ignored."""

    def __init__(self, name: str) -> None:
        self.preset = PRESETS[name]
        self.left = {t.name: np.array(t.data) for t in GGUFReader(model_path(name)).tensors}
        self.config = transformers.AutoConfig.for_model(
            MODEL_TYPES[name],
            **text_config(self.preset) | {"rms_norm_eps": EPSILON},
            tie_word_embeddings=self.preset.tied,
            bos_token_id=None,
            eos_token_id=None,
            attn_implementation="eager",
            experts_implementation="eager",
        )

    def take(self, name: str) -> torch.Tensor:
        return torch.from_numpy(self.left.pop(name))

    def model(self) -> torch.nn.Module:
        """All but an MTP head."""
        model = transformers.AutoModelForCausalLM.from_config(self.config).eval()
        model.model.embed_tokens.load_state_dict({"weight": self.take("token_embd.weight")})
        if not self.preset.tied:
            model.lm_head.load_state_dict({"weight": self.take("output.weight")})
        offset = int(self.preset.family.hybrid)  # their norms multiply by one more than they store
        model.model.norm.load_state_dict({"weight": self.take("output_norm.weight") - offset})
        for index, layer in enumerate(model.model.layers):
            self.fill_layer(layer, index)
        if ignored := [n for n in self.left if not n.startswith(f"blk.{self.preset.layers}.")]:
            raise ValueError(f"transformers has no place for {ignored}")
        return model

    def fill_layer(self, layer: torch.nn.Module, index: int) -> None:
        layer.load_state_dict(
            {
                name: torch.from_numpy(self._parameter(f"blk.{index}.", name))
                for name in layer.state_dict()
            }
        )

    def _parameter(self, block: str, name: str) -> Floats:
        p, family = self.preset, self.preset.family
        if "in_proj_qkvz" in name and not p.ssm_in:
            return self._by_key_head(block)
        (names,) = [
            match.expand(tensors).format(ffn_norm=family.ffn_norm).split()
            for pattern, tensors in _LAYER_TENSORS.items()
            if (match := re.fullmatch(pattern, name))
        ]
        parts = [self.left.pop(block + each) for each in names]
        values: Floats = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)
        if name.endswith("A_log"):
            return np.log(-values)
        if "conv1d" in name:
            return values[:, None]
        if family.hybrid and "norm" in name and "linear_attn" not in name:
            return values - 1
        if family.adjacent_pairs and re.search("[qk]_proj", name):
            pairs = values.reshape(-1, p.head_size // 2, 2, p.hidden)
            return pairs.swapaxes(1, 2).reshape(values.shape)
        return values

    def _by_key_head(self, block: str) -> Floats:
        """For each key head its query, its key, its values and their gates."""
        p = self.preset
        keys, values = p.key_heads * p.state, p.value_heads * p.state
        rows = np.vstack([self.left.pop(f"{block}attn_{part}.weight") for part in ("qkv", "gate")])
        parts = np.split(rows, np.cumsum([keys, keys, values]))
        heads = np.hstack([part.reshape(p.key_heads, -1) for part in parts])
        return heads.reshape(-1, p.hidden)
