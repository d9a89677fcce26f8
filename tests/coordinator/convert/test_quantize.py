"""What `shoal convert` quantizes, as the `gguf` package decodes it, against llama-quantize."""

import json
import shutil

import gguf
import numpy as np
import pytest

from tests.models import checkpoint_path, model_path
from tests.models.oracle.importance import TYPES
from tests.models.oracle.quality import FIGURES, errors_by_type, types_of, values_of

from .test_convert import copy_of, keys_of, refusal, tensors_of

THEIRS = json.loads(FIGURES.read_text())["quantized"]
WIDE = "tiny-f16"  # its rows are multiples of 256
UP = "blk.0.ffn_up.weight"


def quantize(shoal, source, mix, *flags, name="out.gguf"):
    output = shoal.folder / name
    result = shoal.run("convert", source, "-o", output, "--outtype", mix, *flags)
    assert result.returncode == 0, result.stderr
    return output


def with_rows(shoal, rows):
    """A copy of WIDE in which these are the first rows of UP."""
    path = shutil.copy(model_path(WIDE), shoal.folder / "edited.gguf")
    tensors_of(gguf.GGUFReader(path, "r+"))[UP].data[: len(rows)] = rows
    return path


@pytest.mark.parametrize("case", THEIRS)
def test_has_the_types_of_llama_quantize(shoal, case):
    model, mix = case.split()
    flags = ("--outtype", mix, "-o", shoal.folder, "--dry-run", "--json")
    report = json.loads(shoal.run("convert", model_path(model), *flags).stdout)
    types = sorted((tensor["name"], tensor["type"]) for tensor in report["tensors"])
    assert [kind for _, kind in types] == THEIRS[case]["types"].split()


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("tiny-qwen4exp", {"ple_conv1d": "F32", "indexer.q_proj": "Q8_0"}),
        ("tiny-glm5-next", {"indexer_compressor_ape": "F32", "hc_attn_fn": "Q8_0"}),
        ("tiny-deepseek4", {"ffn_gate_tid2eid": "I32", "attn_compressor_ape": "F32"}),
    ],
)
def test_spares_what_steers_a_sparse_model(shoal, model, wanted):
    output = quantize(shoal, model_path(model), "Q4_K_M")
    tensors = gguf.GGUFReader(output).tensors
    for role, kind in wanted.items():
        assert {each.tensor_type.name for each in tensors if f".{role}." in each.name} == {kind}
    assert shoal.run("bench", "-m", output, "-p", 8, "-n", 2, "-r", 1).returncode == 0


@pytest.mark.parametrize("model", [WIDE, "tiny-llama"])
@pytest.mark.parametrize("mix", ["Q4_K_M", "Q5_K_M"])
def test_has_less_error_than_llama_quantize(shoal, model, mix):
    ours = errors_by_type(model_path(model), quantize(shoal, model_path(model), mix))
    theirs = THEIRS[f"{model} {mix}"]["errors"]
    assert ours.keys() == theirs.keys()
    for kind, error in ours.items():
        assert error == pytest.approx(theirs[kind]) if kind == "Q8_0" else error < theirs[kind]


@pytest.mark.parametrize("kind", [*TYPES, "BF16"])
def test_awkward_rows_come_back_as_closely_as_the_type_allows(shoal, kind):
    ramp = np.linspace(-1, 1, 256)
    lone = np.arange(256) == 77
    rows = [0 * ramp, 0 * ramp + 3, 0 * ramp - 3, ramp + 2, ramp - 2, 65504 * ramp, 1e-5 * ramp]
    rows += [lone, ramp / 1000 - lone, np.where(lone, 65504, -65504), np.repeat(ramp[::32], 32)]
    source = with_rows(shoal, rows)
    output = quantize(shoal, source, "F16", "--tensor-type", f"{UP}={kind}")
    assert types_of(output)[UP] == kind
    exact, rounded = values_of(source)[UP], values_of(output)[UP]
    if kind.startswith("I"):
        # None has a level of zero, so the zeros around a lone weight all become the lowest level.
        # Tiny weights are hard too, since a scale that small has few bits.
        usual, when_hard = {"4": (0.1, 0.15), "3": (0.25, 0.45), "2": (0.45, 0.85)}[kind[2]]
        most = np.where(np.isin(np.arange(len(exact)), (6, 7, 8)), when_hard, usual)
        assert (
            np.linalg.norm(rounded - exact, axis=1) <= most * np.linalg.norm(exact, axis=1)
        ).all()
        return
    levels = 2 ** (9 if kind == "BF16" else int(kind[1]))
    steps = 2 * np.abs(exact).max(axis=1) / (levels - 1)
    assert (np.abs(rounded - exact).max(axis=1) <= 1.2 * steps).all()


def test_a_split_model_keeps_its_keys_and_becomes_one_file_that_runs(shoal):
    whole = quantize(shoal, model_path("tiny-qwen35moe"), "Q5_K_M", "-t", 1)
    part = model_path("tiny-qwen35moe-split")
    result = shoal.run("convert", part, "--outtype", "q5_k_m", "-o", shoal.folder, "-t", 3)
    joined = shoal.folder / "tiny-qwen35moe-split-Q5_K_M.gguf"
    assert result.stdout == f"{joined}\n"
    assert "Q5_1 stands in for Q5_K" in result.stderr
    assert joined.read_bytes() == whole.read_bytes()

    source, converted = gguf.GGUFReader(model_path("tiny-qwen35moe")), gguf.GGUFReader(joined)
    keys = keys_of(converted)
    assert keys.pop("general.file_type") == gguf.LlamaFileType.MOSTLY_Q5_K_M
    assert keys == keys_of(source) | {"GGUF.kv_count": keys["GGUF.kv_count"]}
    for name, field in source.fields.items():
        assert converted.fields[name].types == field.types, name
    assert shoal.run("bench", "-m", joined, "-t", 1, "-p", 4, "-n", 0, "-r", 1).returncode == 0


def test_safetensors_give_what_their_f32_file_does(shoal):
    direct = quantize(shoal, checkpoint_path("qwen35moe"), "Q4_K_M")
    exact = quantize(shoal, checkpoint_path("qwen35moe"), "F32", name="exact.gguf")
    assert direct.read_bytes() == quantize(shoal, exact, "Q4_K_M", name="later.gguf").read_bytes()
    assert types_of(direct)["blk.8.nextn.eh_proj.weight"] == "Q4_K"


def test_overrides_and_a_dry_run(shoal):
    flags = (
        *("--tensor-type", r"blk\.[0-1]{1,2}\.ffn=Q8_0", "--tensor-type", "ffn_|ssm_=q5_k"),
        *("--tensor-type", "token|^output=f32", "--output-tensor-type", "q5_0", "--pure"),
        *("--token-embedding-type", "bf16", "--model-name", "mixed"),
    )
    command = ("convert", model_path(WIDE), "--outtype", "q4_k_m", "-o", shoal.folder, *flags)
    dry = shoal.run(*command, "--dry-run").stdout
    assert not list(shoal.folder.glob("*.gguf"))
    assert shoal.run(*command).returncode == 0
    output = shoal.folder / "mixed-Q4_K_M.gguf"
    assert f"({output.stat().st_size} bytes)" in dry
    assert keys_of(gguf.GGUFReader(output))["general.name"] == "mixed"
    expected = {
        "token_embd.weight": "BF16",
        "output.weight": "Q5_0",
        "output_norm.weight": "F32",
        "blk.1.ffn_up.weight": "Q8_0",
        "blk.2.ffn_up.weight": "Q5_K",
        "blk.2.ssm_conv1d.weight": "F32",
        "blk.3.attn_v.weight": "Q4_K",
    }
    assert expected.items() <= types_of(output).items()


def test_requantizes_only_if_allowed_and_copies_what_has_its_type(shoal):
    source = model_path("tiny-q6_k")
    assert "is quantized already" in refusal(shoal, source, "--outtype", "q4_k_m")
    output = shoal.folder / "out.gguf"
    result = shoal.run("convert", source, "-o", output, "--outtype", "q4_k_m", "--allow-requantize")
    assert "quantized a second time" in result.stderr
    before, after = values_of(source), values_of(output)
    np.testing.assert_array_equal(after["output.weight"], before["output.weight"])
    assert types_of(output)[UP] == "Q4_K"
    np.testing.assert_array_equal(values_of(quantize(shoal, source, "F32"))[UP], before[UP])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--tensor-type", "ffn_up"), "expected PATTERN=TYPE"),
        (("--tensor-type", "ffn_(=q8_0"), "is not a regular expression"),
        (("--tensor-type", "ffn_up=iq1_s"), "q4_k"),
        (("--tensor-type", "attn_norm=q8_0"), "'attn_norm' matches no matrix"),
        (("--outtype", "q2_k"), "q4_k_m"),
    ],
)
def test_refuses_flags(shoal, flags, message):
    assert message in refusal(shoal, model_path(WIDE), *flags)


@pytest.mark.parametrize(("value", "mix"), [("nan", "q4_k_m"), ("-inf", "q6_k"), ("inf", "f16")])
def test_refuses_weights_that_are_not_finite(shoal, value, mix):
    source = with_rows(shoal, [np.where(np.arange(256) == 200, float(value), 0)])
    assert f"{source}: {UP} holds the value {value}" in refusal(shoal, source, "--outtype", mix)


def test_never_replaces_its_source(shoal):
    source = shutil.copy(model_path(WIDE), shoal.folder / "model-F16.gguf")
    folder = copy_of(shoal, "qwen3")
    for model, file in (source, source), (folder, next(folder.glob("*.safetensors"))):
        before = file.read_bytes()
        result = shoal.run("convert", model, "-o", file, "--outtype", "q8_0")
        assert f"{file} is a file of the model to convert" in result.stderr
        assert file.read_bytes() == before


def test_a_name_of_its_own_choice_never_replaces_the_original(shoal):
    original = shutil.copy(model_path(WIDE), shoal.folder / "model-F16.gguf")
    command = ("convert", quantize(shoal, original, "Q8_0", name="model-Q8_0.gguf"), "-o")
    assert f"{original} exists" in shoal.run(*command, shoal.folder).stderr
    assert original.read_bytes() == model_path(WIDE).read_bytes()
    assert shoal.run(*command, shoal.folder, "--dry-run").returncode == 0
    assert shoal.run(*command, original).returncode == 0
