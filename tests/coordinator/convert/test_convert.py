"""`shoal convert`: what its files hold, as the `gguf` package reads them, and what it refuses."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.coordinator.text.tokenizer.vocabularies import PRE_TOKENIZERS
from tests.models import checkpoint_path, model_path
from tests.models.checkpoint import CHECKPOINTS, checkpoint_tensors, write_checkpoint
from tests.models.synthetic import CHAT_TEMPLATE
from tests.models.weights import to_bfloat16

WEIGHTS = "model.safetensors"


def convert(shoal, folder, outtype="f32"):
    output = shoal.folder / f"{outtype}.gguf"
    result = shoal.run("convert", folder, "-o", output, "--outtype", outtype)
    assert result.returncode == 0, result.stderr
    assert result.stdout == f"{output}\n"
    return gguf.GGUFReader(output)


def digest(shoal, folder):
    """Of the converted file, but for the model's name."""
    result = shoal.run("convert", folder, "-o", shoal.folder, "--model-name", "same")
    assert result.returncode == 0, result.stderr
    return hashlib.sha256(Path(result.stdout.strip()).read_bytes()).hexdigest()


def refusal(shoal, folder, *flags):
    outputs = shoal.folder / "outputs"
    outputs.mkdir()
    result = shoal.run("convert", folder, "-o", outputs / "model.gguf", *flags)
    assert result.returncode == 1
    assert not list(outputs.iterdir())
    return result.stderr


def copy_of(shoal, architecture):
    return Path(shutil.copytree(checkpoint_path(architecture), shoal.folder / architecture))


def checkpoint_with(shoal, architecture, tensors):
    folder = shoal.folder / architecture
    folder.mkdir()
    write_checkpoint(CHECKPOINTS[architecture], folder, tensors)
    return folder


def edit_json(path, changes):
    """A change's key is a path such as "model.type"."""
    root = json.loads(path.read_text())
    for dotted, value in changes.items():
        *parents, last = dotted.split(".")
        place = root
        for key in parents:
            place = place[int(key) if isinstance(place, list) else key]
        place[last] = value
    path.write_text(json.dumps(root))


def keys_of(reader):
    return {name: field.contents() for name, field in reader.fields.items()}


def tensors_of(reader):
    return {tensor.name: tensor for tensor in reader.tensors}


@pytest.mark.parametrize("architecture", CHECKPOINTS)
def test_has_the_tensors_and_tokenizer_of_a_gguf_of_that_architecture(shoal, architecture):
    converted = convert(shoal, checkpoint_path(architecture))
    model = gguf.GGUFReader(model_path(f"tiny-{architecture}"))
    assert tensors_of(converted).keys() == tensors_of(model).keys()

    keys, expected = keys_of(converted), keys_of(model)
    if architecture.startswith("granite"):
        # Its tokenizer.json splits text as GPT-2's does, though llama.cpp's files name it "refact".
        expected["tokenizer.ggml.pre"] = "gpt-2"
    for key in ("model", "pre", "merges", "eos_token_id", "padding_token_id", "add_bos_token"):
        assert keys[f"tokenizer.ggml.{key}"] == expected[f"tokenizer.ggml.{key}"]
    for key in (
        "tokenizer.ggml.bos_token_id",
        "general.architecture",
        f"{expected['general.architecture']}.block_count",
        f"{expected['general.architecture']}.nextn_predict_layers",
    ):
        assert keys.get(key) == expected.get(key)
    tokens, types = expected["tokenizer.ggml.tokens"], expected["tokenizer.ggml.token_type"]
    used = tokens.index("</tool_response>") + 1
    assert keys["tokenizer.ggml.tokens"][:used] == tokens[:used]
    assert keys["tokenizer.ggml.token_type"] == types[:used] + [gguf.TokenType.UNUSED] * (
        len(tokens) - used
    )
    assert keys["tokenizer.ggml.eot_token_id"] == tokens.index("<|endoftext|>")
    assert keys["tokenizer.chat_template"] == CHAT_TEMPLATE
    assert (keys["general.sampling.temp"], keys["general.sampling.top_k"]) == (0.5, 20)


@pytest.mark.parametrize("name", ["granite", "granitemoe", "yarn", "linear-rope"])
def test_states_factors_and_rope_scaling_under_llama_cpps_keys(shoal, name):
    keys = keys_of(convert(shoal, checkpoint_path(name)))
    preset = keys_of(gguf.GGUFReader(model_path(f"tiny-{name}")))
    wanted = r"scale$|\.scaling\.|\.expert_|feed_forward_length"
    expected = {key: value for key, value in preset.items() if re.search(wanted, key)}
    assert len(expected) >= 3
    assert {key: keys.get(key) for key in expected} == expected


def test_states_yarns_own_magnitude_as_a_factor_on_the_usual_one(shoal):
    folder = copy_of(shoal, "yarn")
    edit_json(folder / "config.json", {"rope_scaling.attention_factor": 1.0})
    # For a factor of 4 the usual one is 1 + 0.1 ln 4.
    stated = keys_of(convert(shoal, folder))["qwen3.rope.scaling.attn_factor"]
    assert stated == pytest.approx(1 / 1.138629)


def test_converts_the_mtp_layer_that_no_answer_depends_on(shoal):
    converted = tensors_of(convert(shoal, checkpoint_path("qwen35moe")))
    stored = checkpoint_tensors(CHECKPOINTS["qwen35moe"])

    def mtp(name):
        return (to_bfloat16(stored[f"mtp.{name}.weight"]).astype(np.uint32) << 16).view(np.float32)

    for name, expected in {
        "nextn.eh_proj": mtp("fc"),
        "nextn.enorm": mtp("pre_fc_norm_embedding") + 1,
        "nextn.hnorm": mtp("pre_fc_norm_hidden") + 1,
        "nextn.shared_head_norm": mtp("norm") + 1,
        "attn_k_norm": mtp("layers.0.self_attn.k_norm") + 1,
        "attn_q": mtp("layers.0.self_attn.q_proj"),
        "ffn_up_exps": [mtp(f"layers.0.mlp.experts.{e}.up_proj") for e in range(13)],
    }.items():
        np.testing.assert_array_equal(converted[f"blk.8.{name}.weight"].data, expected, name)


@pytest.mark.parametrize(
    ("embedding", "output"),
    [
        ("mtp.embed_tokens", "mtp.lm_head"),
        ("model.mtp.embed_tokens", "mtp.shared_head.head"),
        ("mtp.layers.0.embed_tokens", "mtp.layers.0.shared_head.head"),
    ],
)
def test_converts_the_tables_of_an_mtp_head(shoal, embedding, output):
    tensors = checkpoint_tensors(CHECKPOINTS["qwen35moe"])
    # Small whole numbers are exact in every type.
    tables = np.random.default_rng(0).integers(-9, 9, (2, 1024, 128)).astype(np.float32)
    tensors |= {f"{embedding}.weight": tables[0], f"{output}.weight": tables[1]}
    converted = tensors_of(convert(shoal, checkpoint_with(shoal, "qwen35moe", tensors)))
    for name, table in zip(("embed_tokens", "shared_head_head"), tables):
        np.testing.assert_array_equal(converted[f"blk.8.nextn.{name}.weight"].data, table)
    plan = shoal.run("plan", "-m", shoal.folder / "f32.gguf", "--spec-type", "draft-mtp", "--json")
    assert json.loads(plan.stdout)["spec_type"] == "draft-mtp"


def test_leaves_out_mtp_tables_that_are_copies_of_the_models(shoal):
    tensors = checkpoint_tensors(CHECKPOINTS["qwen35moe"])
    tensors["mtp.embed_tokens.weight"] = tensors["model.language_model.embed_tokens.weight"]
    tensors["mtp.lm_head.weight"] = tensors["lm_head.weight"]
    folder = checkpoint_with(shoal, "qwen35moe", tensors)
    assert digest(shoal, folder) == digest(shoal, checkpoint_path("qwen35moe"))


@pytest.mark.parametrize(
    ("architecture", "pattern", "replacement"),
    [
        ("qwen35moe", r"^model\.language_model\.", "model.language_model.language_model."),
        ("qwen35moe", r"^model\.", "model.language_model.language_model."),
        ("qwen35moe", r"^(model\.language_model|(?=lm_head|mtp))\.?", "language_model.model."),
        ("qwen35moe", r"^model\.visual\.", "vision_tower."),
        ("qwen35moe", r"^mtp\.", "model.mtp."),
        ("qwen35", r"^model\.", ""),
        ("qwen3", r"^", "base_model.model."),
        ("qwen3moe", r"^", "module._orig_mod."),
        ("qwen2", r"^", "student.backbone."),
        ("llama", r"(layers\.\d+\.)", r"\1_checkpoint_wrapped_module."),
    ],
)
def test_converts_a_fine_tune_whatever_wrapped_it(shoal, architecture, pattern, replacement):
    plain = checkpoint_tensors(CHECKPOINTS[architecture])
    wrapped = {re.sub(pattern, replacement, name): values for name, values in plain.items()}
    assert wrapped.keys() != plain.keys()
    folder = checkpoint_with(shoal, architecture, wrapped)
    assert digest(shoal, folder) == digest(shoal, checkpoint_path(architecture))


def test_refuses_two_tensors_for_one_place(shoal):
    tensors = checkpoint_tensors(CHECKPOINTS["qwen3"])
    tensors["model.language_model.norm.weight"] = tensors["model.norm.weight"] + 1
    error = refusal(shoal, checkpoint_with(shoal, "qwen3", tensors))
    assert "model.language_model.norm.weight and " in error and "both stand for" in error


@pytest.mark.parametrize("architecture", ["qwen35moe", "qwen3moe"])
@pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0])
def test_rounds_matrices_and_nothing_else(shoal, architecture, kind):
    exact = tensors_of(convert(shoal, checkpoint_path(architecture)))
    for name, tensor in tensors_of(
        convert(shoal, checkpoint_path(architecture), kind.name.lower())
    ).items():
        if len(tensor.shape) == 1 or "conv1d" in name or "ffn_gate_inp" in name:
            expected = Type.F32
        else:
            expected = kind if tensor.shape[0] % 32 == 0 else Type.F16
        assert tensor.tensor_type == expected, name
        assert tensor.data.tobytes() == gguf.quantize(exact[name].data, expected).tobytes(), name


def test_names_the_output_after_the_folder(shoal):
    result = shoal.run("convert", f"{copy_of(shoal, 'qwen3')}/", "-o", shoal.folder)
    assert result.stdout == f"{shoal.folder}/qwen3-F16.gguf\n"
    assert keys_of(gguf.GGUFReader(result.stdout.strip()))["general.name"] == "qwen3"


COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
SNAPSHOT = f"hub/models--acme--Tuned-1.5B/snapshots/{COMMIT}"


@pytest.mark.parametrize(
    ("inside", "source", "name"),
    [
        (".", SNAPSHOT, "Tuned-1.5B"),
        (".", SNAPSHOT + "//", "Tuned-1.5B"),
        (SNAPSHOT, ".", "Tuned-1.5B"),
        (SNAPSHOT + "/..", COMMIT, "Tuned-1.5B"),
        (SNAPSHOT + "/final", "..", "Tuned-1.5B"),
        (SNAPSHOT + "/final", "./", "final"),
        (".", "my-link", "my-link"),
    ],
)
def test_names_a_snapshot_of_the_hubs_cache_after_its_model(shoal, inside, source, name):
    for folder in (SNAPSHOT, SNAPSHOT + "/final"):
        shutil.copytree(checkpoint_path("qwen3"), shoal.folder / folder)
    (shoal.folder / "my-link").symlink_to(SNAPSHOT)
    there = ["env", "--chdir", shoal.folder / inside]
    result = shoal.run("convert", source, "-o", shoal.folder, prefix=there)
    assert result.stdout == f"{shoal.folder}/{name}-F16.gguf\n", result.stderr
    assert keys_of(gguf.GGUFReader(result.stdout.strip()))["general.name"] == name


def test_names_a_blob_of_the_hubs_cache_after_its_model(shoal):
    blob = shoal.folder / "models--acme--Tuned-1.5B/blobs" / ("5e" * 32)
    blob.parent.mkdir(parents=True)
    shutil.copy(model_path("tiny-qwen3"), blob)
    result = shoal.run("convert", blob, "-o", shoal.folder)
    assert result.stdout == f"{shoal.folder}/Tuned-1.5B-F16.gguf\n"


@pytest.mark.parametrize(
    ("name", "first_steps"),
    [("gpt-2", []), ("smollm", [{"type": "Digits", "individual_digits": True}])],
)
def test_recognises_the_splitting_built_into_byte_level(shoal, name, first_steps):
    folder = copy_of(shoal, "llama")
    steps = [*first_steps, {"type": "ByteLevel", "add_prefix_space": False}]
    edit_json(folder / "tokenizer.json", {"pre_tokenizer.pretokenizers": steps})
    assert keys_of(convert(shoal, folder))["tokenizer.ggml.pre"] == name


def test_recognises_granite_4s_splitting(shoal):
    folder = copy_of(shoal, "llama")
    steps = list(PRE_TOKENIZERS["dbrx"]["pretokenizers"])
    edit_json(folder / "tokenizer.json", {"pre_tokenizer.pretokenizers": steps})
    assert keys_of(convert(shoal, folder))["tokenizer.ggml.pre"] == "dbrx"


def template_keys(keys):
    found = {name: value for name, value in keys.items() if "chat_template" in name}
    return {name: sorted(v) if isinstance(v, list) else v for name, v in found.items()}


@pytest.mark.parametrize("in_files", [False, True])
@pytest.mark.parametrize(
    "names", [["tool_use", "default"], ["default", "rag v2.1", "tool-use"], ["default"], ["rag"]]
)
def test_writes_named_templates_as_the_gguf_package_does(shoal, names, in_files):
    folder = copy_of(shoal, "qwen3")
    templates = [{"name": name, "template": f"{{{{ messages }}}} {name} é"} for name in names]
    if in_files:
        # The files win over what an earlier save left in the settings.
        stale = "stale" if "default" in names else None
        edit_json(folder / "tokenizer_config.json", {"chat_template": stale})
        others = folder / "additional_chat_templates"
        others.mkdir()
        (others / "._rag.jinja").write_bytes(b"\0\5\26\7")
        (others / "notes.txt").write_text("no template")
        for name, text in (each.values() for each in templates):
            path = folder / "chat_template.jinja" if name == "default" else others / f"{name}.jinja"
            path.write_text(text, encoding="utf-8")
    else:
        edit_json(folder / "tokenizer_config.json", {"chat_template": templates})
    theirs = gguf.GGUFWriter(None, "qwen3")
    theirs.add_chat_template(templates)
    expected = {name: entry.value for name, entry in theirs.kv_data[0].items()}
    assert template_keys(keys_of(convert(shoal, folder))) == template_keys(expected)


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("llama", {"model_type": "gemma3"}, 'model_type is "gemma3", which is not supported'),
        ("llama", {"quantization_config": {"bits": 4}}, "quantized already"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act asks for"),
        ("llama", {"attention_bias": True}, "attention_bias asks for"),
        ("llama", {"hidden_size": None}, "config.json: hidden_size is missing"),
        ("llama", {"hidden_size": "wide"}, "hidden_size must be a whole number"),
        ("llama", {"num_attention_heads": 0}, "describes a model that cannot run"),
        ("llama", {"num_key_value_heads": 1}, "k_proj.weight has a dimension of 96"),
        ("llama", {"intermediate_size": 64}, "do not match its config.json"),
        ("llama", {"vocab_size": 2000}, "embed_tokens.weight has a dimension of 1003"),
        ("llama", {"num_hidden_layers": 5}, "lacks the tensor model.layers.4."),
        ("llama", {"num_hidden_layers": 3}, "model.layers.3.input_layernorm.weight has no place"),
        ("qwen2", {"use_sliding_window": True}, "a sliding window"),
        ("qwen3", {"rope_scaling": {"type": "dynamic", "factor": 4}}, "dynamic RoPE scaling"),
        ("yarn", {"rope_scaling.factor": None}, "factor is missing"),
        ("granite", {"attention_bias": True}, "attention_bias asks for"),
        ("granitemoe", {"intermediate_size": 64}, "has a dimension"),
        ("qwen3moe", {"norm_topk_prob": False}, "norm_topk_prob asks for"),
        ("qwen3moe", {"mlp_only_layers": [0]}, "dense and routed layers"),
        ("qwen35", {"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        (
            "qwen35",
            {"layer_types": ["full_attention", "linear_attention"]},
            "layer_types[1] breaks",
        ),
        ("qwen35moe", {"text_config.moe_intermediate_size": 64}, "gate_up_proj has a dimension"),
    ],
)
def test_refuses_a_config(shoal, architecture, changes, message):
    folder = copy_of(shoal, architecture)
    edit_json(folder / "config.json", changes)
    assert message in refusal(shoal, folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.byte_fallback": True}, "SentencePiece"),
        ({"normalizer.type": "Lowercase"}, "normalizer.type is not supported"),
        ({"pre_tokenizer.pretokenizers.0.pattern.Regex": r"\w+"}, r"Split(\w+)"),
        ({"pre_tokenizer.pretokenizers.1.add_prefix_space": True}, "splits text in a way"),
        ({"added_tokens.0.id": 5000}, "outside the model's 1024 tokens"),
        ({"model.merges": [["a"]]}, "merges[0] is not a pair"),
    ],
)
def test_refuses_a_tokenizer(shoal, changes, message):
    folder = copy_of(shoal, "qwen3")
    edit_json(folder / "tokenizer.json", changes)
    assert message in refusal(shoal, folder)


def one_tensor(name="w", **changes):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes
    header = json.dumps({name: entry}).encode()
    return lambda _: len(header).to_bytes(8, "little") + header + bytes(16)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:100], "truncated inside its header"),
        (lambda data: data[:-1], "is truncated: expected"),
        (lambda data: data[:9] + b"?" + data[10:], "damaged JSON"),
        (lambda data: b"<!DOCTYPE html><title>404</title>", "not a safetensors file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data[:-2] + b"\xc0\x7f", "holds the value nan"),
        (lambda data: data[:-2] + b"\x00\x7f", "which only F32 can keep"),
        (one_tensor(dtype="F8_E4M3"), "w.dtype is F8_E4M3"),
        (lambda data: (2**40).to_bytes(8, "little") + data[8:], "not a safetensors file"),
        (one_tensor(name="w" * 10_000, shape=[-1]), f": {'w' * 200}.shape[0] must"),
        (one_tensor(shape=[3]), "do not span the 12 bytes"),
        (one_tensor(shape=[2**32, 2**32]), "w.shape[1] cannot be"),
        (one_tensor(shape=[-2]), "w.shape[0] must be a whole number"),
        (one_tensor(data_offsets=[2**64 - 8, 0]), "do not span"),
        (one_tensor(data_offsets=[8, 16]), "overlap or leave gaps"),
    ],
)
def test_refuses_damaged_weights(shoal, damage, message):
    weights = copy_of(shoal, "qwen3") / WEIGHTS
    weights.write_bytes(damage(weights.read_bytes()))
    error = refusal(shoal, weights.parent)
    assert message in error
    assert str(weights) in error


@pytest.mark.parametrize(
    "file",
    [
        "config.json",
        "tokenizer.json",
        "model.safetensors.index.json",
        "model-00002-of-00002.safetensors",
    ],
)
def test_names_a_missing_file(shoal, file):
    folder = copy_of(shoal, "qwen3moe")
    (folder / file).unlink()
    assert file in refusal(shoal, folder)


def test_reads_no_shard_from_another_folder(shoal):
    folder = copy_of(shoal, "qwen3moe")
    edit_json(folder / "model.safetensors.index.json", {"weight_map.w": "../other.safetensors"})
    assert "in another folder" in refusal(shoal, folder)


def test_names_an_output_that_cannot_be_written(shoal):
    output = shoal.folder / "absent" / "model.gguf"
    result = shoal.run("convert", checkpoint_path("qwen3"), "-o", output)
    assert f"cannot write {output}: No such file or directory" in result.stderr
