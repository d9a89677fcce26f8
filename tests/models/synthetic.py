"""Writing a preset as a GGUF file that llama.cpp loads too."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from .families import Keys
from .presets import TYPES, Preset
from .vocabulary import CONTROL, INFILL, MARKUP, Vocabulary
from .weights import Bytes, Floats, random_encoded, random_floats

CHAT_TEMPLATE = (Path(__file__).parent / "chat_template.jinja").read_text()
EPSILON = 1e-6

_TOKEN_TYPES = {
    **dict.fromkeys(CONTROL + INFILL, gguf.TokenType.CONTROL),
    **dict.fromkeys(MARKUP, gguf.TokenType.USER_DEFINED),
}


def write_model(
    preset: Preset, path: Path, script: Sequence[bytes] = (), template: str | None = None
) -> Path:
    """Returns the file to open, which for a split model is the first part."""
    vocabulary = Vocabulary(preset.vocabulary, script)
    tensors = _Tensors(preset, vocabulary).by_name
    per_part = -(-len(tensors) // preset.parts) if preset.parts > 1 else 0
    out = gguf.GGUFWriter(path, preset.architecture, split_max_tensors=per_part)
    _add_hyperparameters(out, preset)
    _add_tokenizer(out, preset, vocabulary)
    out.add_chat_template(template or CHAT_TEMPLATE)
    for name, (kind, rows) in tensors.items():
        out.add_tensor(name, rows, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return Path(out.format_shard_names(path)[0])


def write_hollow_model(preset: Preset, path: Path) -> Path:
    """A header, and a hole as long as the tensors: all zeros, which take no room on the disk."""
    vocabulary = Vocabulary(preset.vocabulary)
    tensors = _HollowTensors(preset, vocabulary).by_name
    out = gguf.GGUFWriter(path, preset.architecture)
    _add_hyperparameters(out, preset)
    _add_tokenizer(out, preset, vocabulary)
    out.add_chat_template(CHAT_TEMPLATE)
    for name, (kind, rows) in tensors.items():
        out.add_tensor_info(name, rows.shape, rows.dtype, rows.nbytes, kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    out.close()
    sizes = [path.stat().st_size, *(rows.nbytes for _, rows in tensors.values())]
    os.truncate(path, sum(out.ggml_pad(size, out.data_alignment) for size in sizes))
    return path


def _keys(p: Preset) -> Keys:
    keys: Keys = {
        "block_count": p.layers + p.mtp,
        "nextn_predict_layers": int(p.mtp),
        "context_length": p.context,
        "embedding_length": p.hidden,
        "feed_forward_length": p.dense_ffn or p.ffn,
        "attention.head_count": p.heads,
        "attention.head_count_kv": p.kv_heads,
        "attention.key_length": p.head_size,
        "attention.value_length": p.head_size,
        "rope.dimension_count": p.rotary_size,
        "expert_count": p.experts,
        "expert_used_count": p.experts_used,
        "expert_feed_forward_length": p.ffn if p.experts else 0,
        "expert_shared_feed_forward_length": p.shared_ffn,
    }
    if scaling := p.rope_scaling:
        keys |= {
            "rope.scaling.type": scaling.kind,
            "rope.scaling.factor": scaling.factor,
            "rope.scaling.original_context_length": scaling.original_context,
        }
    return {key: value for key, value in (keys | p.family.keys(p)).items() if value}


def _add_hyperparameters(out: gguf.GGUFWriter, p: Preset) -> None:
    for key, value in _keys(p).items():
        kind = (
            gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
        out.add_key_value(f"{p.architecture}.{key}", value, kind)
    out.add_rope_freq_base(p.rope_base)
    out.add_layer_norm_rms_eps(EPSILON)
    out.add_name("synthetic")
    if p.types == "Q4_K_M":
        out.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _add_tokenizer(out: gguf.GGUFWriter, p: Preset, vocabulary: Vocabulary) -> None:
    llama = p.architecture == "llama"
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(p.family.pre_tokenizer)
    out.add_token_list(vocabulary.tokens)
    out.add_token_types([_TOKEN_TYPES.get(t, gguf.TokenType.NORMAL) for t in vocabulary.tokens])
    out.add_token_merges([" ".join(pair) for pair in vocabulary.merges])
    out.add_eos_token_id(vocabulary.end_of_turn)
    out.add_pad_token_id(vocabulary.end_of_text)
    out.add_add_bos_token(llama)
    if llama:
        out.add_bos_token_id(vocabulary.end_of_text)


class _Tensors:
    """Every tensor of a preset. Shapes are numpy's, with a row's length last."""

    def __init__(self, preset: Preset, vocabulary: Vocabulary) -> None:
        self.preset = preset
        self.by_name: dict[str, tuple[Type, Bytes]] = {}
        self.types_in_turn = itertools.cycle(("F32", *TYPES[:7]))
        # A scripted model's layers add nothing to the embedding.
        self.residual_gain = 0.0 if vocabulary.script else 1.0

        self.norm("output_norm", preset.hidden)
        if vocabulary.script:
            self.scripted_embeddings(vocabulary)
        else:
            self.embeddings()
        if preset.architecture == "llama":
            self.floats(
                "rope_freqs.weight", 1 + np.arange(preset.rotary_size // 2, dtype=np.float32) / 2
            )
        for index in range(preset.layers + preset.mtp):
            self.layer(index)

    def floats(self, name: str, values: Floats) -> None:
        self.by_name[name] = Type.F32, values.view(np.uint8)

    def vector(self, name: str, width: int, deviation: float, mean: float = 0) -> None:
        self.floats(name, random_floats(name, (width,), deviation, mean))

    def norm(self, name: str, width: int) -> None:
        self.vector(name + ".weight", width, 0.2, mean=1)

    def unquantized(self, name: str, *shape: int, gain: float = 1) -> None:
        self.floats(name + ".weight", random_floats(name, shape, gain / shape[-1] ** 0.5))

    def type_of(self, name: str, more_bits: bool) -> Type:
        match self.preset.types:
            case "mixed":
                return Type[next(self.types_in_turn)]
            case "Q4_K_M":
                return Type.Q6_K if more_bits else Type.Q4_K
            # As in RAMP's files, the fewest bits go to the routed experts, or to a dense FFN.
            case "RAMP" if ".ssm_" in name or name.endswith("_shexp"):
                return Type.Q8_0
            case "RAMP" if ".ffn_" in name:
                return Type.IQ3_S
            case "RAMP":
                return Type.Q6_K if more_bits else Type.Q5_K
            case one_type:
                return Type[one_type]

    def matrix(self, name: str, *shape: int, gain: float = 1, more_bits: bool = False) -> None:
        kind = self.type_of(name, more_bits)
        rows = random_encoded(name, shape, gain / shape[-1] ** 0.5, kind)
        self.by_name[name + ".weight"] = kind, rows

    def fuse(self, name: str, parts: list[str], axis: int) -> None:
        kinds, arrays = zip(*(self.by_name.pop(part) for part in parts), strict=True)
        (kind,) = set(kinds)
        self.by_name[name] = kind, np.concatenate(arrays, axis)

    def embeddings(self) -> None:
        p = self.preset
        if not p.tied:
            self.matrix("token_embd", p.vocabulary, p.hidden, gain=p.hidden**0.5)
        head = "token_embd" if p.tied else "output"
        self.matrix(head, p.vocabulary, p.hidden, gain=3, more_bits=True)

    def scripted_embeddings(self, vocabulary: Vocabulary) -> None:
        """Piece k lies on axis k + 1, all else on axis 0; the head names each axis's successor."""
        p, script = self.preset, vocabulary.script
        if len(script) >= p.hidden:
            raise ValueError(f"a script has fewer than {p.hidden} pieces")
        axes = np.zeros(p.vocabulary, int)
        axes[script] = np.arange(1, len(script) + 1)
        head = np.zeros((p.vocabulary, p.hidden), np.float32)
        head[[*script, vocabulary.end_of_turn], np.arange(len(script) + 1)] = 8
        self.floats("token_embd.weight", np.eye(p.hidden, dtype=np.float32)[axes])
        self.floats("output.weight", head)

    def layer(self, index: int) -> None:
        p, block = self.preset, f"blk.{index}."
        more_bits = index % 2 == 1  # as Q4_K_M gives to some tensors in half the layers
        self.norm(block + "attn_norm", p.hidden)
        self.norm(block + p.family.ffn_norm, p.hidden)
        if p.is_attention(index):
            self.attention(block, more_bits)
        else:
            self.delta_net(block, more_bits)
        if p.experts and index >= p.dense_layers:
            self.experts(block, more_bits)
        else:
            self.feed_forward(block + "ffn_{}", p.dense_ffn or p.ffn, more_bits)
        if index >= p.layers:
            self.matrix(block + "nextn.eh_proj", p.hidden, 2 * p.hidden)
            for name in ("enorm", "hnorm", "shared_head_norm"):
                self.norm(block + "nextn." + name, p.hidden)
            for name in p.mtp_tables:
                self.matrix(block + "nextn." + name, p.vocabulary, p.hidden, gain=3)

    def attention(self, block: str, more_bits: bool) -> None:
        p = self.preset
        queries, keys = p.heads * p.head_size, p.kv_heads * p.head_size
        widths = {"q": 2 * queries if p.family.hybrid else queries, "k": keys, "v": keys}
        biased = p.family.qkv_bias
        for part, width in widths.items():
            self.matrix(f"{block}attn_{part}", width, p.hidden, more_bits=more_bits and part == "v")
            if biased:
                self.vector(f"{block}attn_{part}.bias", width, 0.5)
        if p.fused:
            for suffix in ("weight", "bias") if biased else ("weight",):
                parts = [f"{block}attn_{part}.{suffix}" for part in widths]
                self.fuse(f"{block}attn_qkv.{suffix}", parts, axis=0)
        self.matrix(block + "attn_output", p.hidden, queries, gain=self.residual_gain)
        for part, width in p.family.qk_norm_widths(p).items():
            self.norm(f"{block}attn_{part}_norm", width)

    def delta_net(self, block: str, more_bits: bool) -> None:
        p = self.preset
        values = p.value_heads * p.state
        channels = 2 * p.key_heads * p.state + values
        self.matrix(block + "attn_qkv", channels, p.hidden, more_bits=more_bits)
        self.matrix(block + "attn_gate", values, p.hidden)
        if p.ssm_in:
            self.fuse_by_key_head(block)
        self.unquantized(block + "ssm_conv1d", channels, 4)
        if p.family.grouped_values:
            self.matrix(block + "ssm_ba", 2 * p.value_heads, p.hidden)
        else:
            self.matrix(block + "ssm_alpha", p.value_heads, p.hidden)
            self.matrix(block + "ssm_beta", p.value_heads, p.hidden)
        self.vector(block + "ssm_dt.bias", p.value_heads, 1, mean=-2)
        self.vector(block + "ssm_a", p.value_heads, 0.2, mean=-0.5)
        self.norm(block + "ssm_norm", p.state)
        self.matrix(block + "ssm_out", p.hidden, values, gain=self.residual_gain)

    def fuse_by_key_head(self, block: str) -> None:
        """ssm_in has, for each key head in turn, its query, its key, its values and their gates."""
        p, name = self.preset, block + "ssm_in.weight"
        self.fuse(name, [block + "attn_qkv.weight", block + "attn_gate.weight"], axis=0)
        kind, rows = self.by_name[name]
        heads = np.repeat([1, p.value_heads // p.key_heads], 2)
        owners = [np.repeat(np.arange(p.key_heads), count * p.state) for count in heads]
        self.by_name[name] = kind, rows[np.argsort(np.concatenate(owners), kind="stable")]

    def experts(self, block: str, more_bits: bool) -> None:
        p = self.preset
        self.unquantized(block + "ffn_gate_inp", p.experts, p.hidden, gain=2)
        if p.family.router_bias:
            self.vector(block + "exp_probs_b.bias", p.experts, 0.1)
        self.feed_forward(block + "ffn_{}_exps", p.ffn, more_bits, p.experts)
        if p.fused:
            parts = [block + "ffn_gate_exps.weight", block + "ffn_up_exps.weight"]
            self.fuse(block + "ffn_gate_up_exps.weight", parts, axis=1)
        if p.shared_ffn:
            if p.family.shared_gate is not None:
                self.unquantized(block + "ffn_gate_inp_shexp", *p.family.shared_gate, p.hidden)
            self.feed_forward(block + "ffn_{}_shexp", p.shared_ffn, more_bits)

    def feed_forward(self, pattern: str, inner: int, more_bits: bool, *stack: int) -> None:
        hidden, gain = self.preset.hidden, self.residual_gain
        self.matrix(pattern.format("gate"), *stack, inner, hidden)
        self.matrix(pattern.format("up"), *stack, inner, hidden)
        self.matrix(pattern.format("down"), *stack, hidden, inner, gain=gain, more_bits=more_bits)


class _HollowTensors(_Tensors):
    """Matrices with shapes and types, and no memory behind them."""

    def hollow(self, name: str, shape: tuple[int, ...], kind: Type) -> None:
        rows = np.broadcast_to(np.uint8(0), gguf.quant_shape_to_byte_shape(shape, kind))
        self.by_name[name + ".weight"] = kind, rows

    def unquantized(self, name: str, *shape: int, gain: float = 1) -> None:
        self.hollow(name, shape, Type.F32)

    def matrix(self, name: str, *shape: int, gain: float = 1, more_bits: bool = False) -> None:
        self.hollow(name, shape, self.type_of(name, more_bits))
