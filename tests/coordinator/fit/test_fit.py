"""The budgets of `shoal fit`, what it chooses within them, and what it refuses."""

import json
import re
import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest

from tests.coordinator.convert.test_convert import keys_of
from tests.models import model_path
from tests.models.oracle.importance import MODEL, THEIR_MATRIX
from tests.models.oracle.quality import types_of
from tests.models.presets import PRESETS
from tests.models.synthetic import write_model

from .fitting import LENIENT, Fitting, arrays_of


def test_beats_a_usual_mix_of_its_size_and_reports_what_it_wrote(shoal):
    fitting = Fitting(shoal, MODEL)
    usual = shoal.folder / "usual.gguf"
    flags = ("--outtype", "q4_k_m", "--imatrix", THEIR_MATRIX, "-o", usual)
    shoal.run("convert", fitting.source, *flags).check_returncode()
    size = usual.stat().st_size

    dry = fitting.report("--size", size, "--dry-run")
    assert not fitting.output.exists() and "mean_kl_divergence" not in dry
    report = fitting.report("--size", size)
    assert report["tensors"] == dry["tensors"]
    assert 0.995 * size < report["bytes"] == fitting.output.stat().st_size <= size
    assert {each["name"]: each["type"] for each in report["tensors"]} == types_of(fitting.output)
    assert report["plan"]["predicted"]["decode_tokens_per_second"] > 0

    divergence = fitting.divergence(fitting.output)
    assert report["mean_kl_divergence"] == pytest.approx(divergence, rel=0.03)
    assert 0.5 < report["expected_kl_divergence"] / divergence < 2
    assert divergence < 0.85 * fitting.divergence(usual)

    ours, source = (keys_of(gguf.GGUFReader(path)) for path in (fitting.output, fitting.source))
    assert {key for key in ours if ours[key] != source.get(key)} == {
        "GGUF.kv_count",
        "general.file_type",
    }


@pytest.mark.parametrize(
    "name", ["tiny-qwen3next-ssm-in", "tiny-qwen35moe-fused", "tiny-qwen2-fused"]
)
def test_foresees_the_divergence_where_matrices_share_a_tensor(shoal, name):
    fitting = Fitting(shoal, name)
    report = fitting.report("--size", fitting.bytes // 6, "--save-imatrix", fitting.matrix)
    assert 0.4 < report["expected_kl_divergence"] / report["mean_kl_divergence"] < 2.5
    for key, counts in arrays_of(fitting.matrix).items():
        if key.startswith("blk.0.") and key.endswith(".counts") and counts.size == 1:
            assert counts.item() == report["calibration_tokens"], key


def test_bits_go_where_an_error_would_be_heard(shoal):
    path = shutil.copy(model_path(MODEL), shoal.folder / "uneven.gguf")
    arrays = arrays_of(path, "r+")
    arrays["blk.1.ffn_down.weight"] *= 0.1
    arrays["blk.2.ffn_down.weight"] *= 3
    fitting = Fitting(shoal, path)
    report = fitting.report("--size", fitting.bytes // 3, "--dry-run")
    sizes = {each["name"]: each["bytes"] for each in report["tensors"]}
    quiet, usual, loud = (sizes[f"blk.{layer}.ffn_up.weight"] for layer in (1, 3, 2))
    assert quiet < usual < loud


@pytest.mark.parametrize("text", [True, False])
def test_the_least_size_that_a_refusal_names_is_taken(shoal, text):
    fitting = Fitting(shoal, MODEL)
    complaint = fitting.refusal("--size", "100K", text=text)
    assert "calibrating" not in complaint
    least = int(re.search(r"the least is --size (\d+)K", complaint)[1])
    assert "too small" in fitting.refusal("--size", f"{least - 1}K", text=text)
    assert fitting.report("--size", f"{least}K", text=text)["bytes"] <= least * 1024


def test_refuses_a_budget_that_would_ruin_the_model(shoal):
    fitting = Fitting(shoal, MODEL)
    limit = ("--max-divergence", 0.05)
    complaint = fitting.refusal("--size", fitting.bytes // 5, *limit)
    least = int(re.search(r"would ruin .* the least that would do is --size (\d+)K", complaint)[1])
    assert "would ruin" in fitting.refusal("--size", f"{int(0.98 * least)}K", *limit)
    assert fitting.run("--size", f"{least}K", *limit).returncode == 0


def test_workers_that_can_serve_no_file_are_told_why(shoal):
    fitting = Fitting(shoal, MODEL)
    complaint = fitting.refusal("--node", "count=40,memory=1G,bandwidth=9G", "--split", "layers")
    assert "cannot be divided among 40" in complaint
    small = ("--node", "memory=1M,bandwidth=9G")
    assert "it is " in (complaint := fitting.refusal(*small)) and "--size" not in complaint
    complaint = fitting.refusal(*small, "--dry-run", "--save-imatrix", fitting.matrix)
    assert f"matrix is in {fitting.matrix}" in complaint and "cannot serve even" in complaint
    assert arrays_of(fitting.matrix)


def test_warns_of_a_file_that_measures_over_the_limit(shoal):
    fitting = Fitting(shoal, "tiny-granitemoe")
    size = ("--size", fitting.bytes // 6)
    report = fitting.report(*size)
    expected, measured = report["expected_kl_divergence"], report["mean_kl_divergence"]
    assert expected < measured, "or no limit lies between"
    for limit in (expected / 2, (expected + measured) / 2, 2 * measured):
        result = fitting.run(*size, "--max-divergence", limit)
        assert ("would ruin" in result.stderr) == (expected > limit)
        assert ("worse than was expected" in result.stderr) == (expected <= limit < measured)
    assert "must be another text" in fitting.run(*size, "--held-out", fitting.text).stderr


def test_an_mtp_head_keeps_three_bits_since_no_trial_sees_it(shoal):
    preset = replace(PRESETS["tiny-glm4moe-mtp"], hidden=256)
    fitting = Fitting(shoal, write_model(preset, shoal.folder / "source.gguf"))
    least = re.search(r"--size (\d+K)", fitting.refusal("--size", 1))[1]
    narrow = [
        each["name"]
        for each in fitting.report("--size", least, "--dry-run")["tensors"]
        if each["type"].startswith(("IQ2", "Q2"))
    ]
    assert narrow
    assert not [name for name in narrow if name.startswith(f"blk.{preset.layers}.")]


def test_only_what_a_matrix_has_goes_under_three_bits_with_no_text(shoal):
    fitting = Fitting(shoal, MODEL)
    least = re.search(
        r"--size (\d+K)", fitting.refusal("--size", 1, "--imatrix", THEIR_MATRIX, text=False)
    )
    result = fitting.run("--size", least[1], "--imatrix", THEIR_MATRIX, text=False)
    assert "may ruin the model" in result.stderr
    types = types_of(fitting.output)
    assert (types["token_embd.weight"], types["blk.0.ffn_up.weight"]) == ("IQ3_XXS", "IQ2_XXS")


def test_by_default_it_is_fitted_to_this_machine_as_serve_would_use_it(shoal):
    command = (
        "fit",
        "-m",
        model_path("small-moe"),
        "--memory",
        "100M",
        "-o",
        shoal.folder,
        "--json",
    )
    result = shoal.run(*command, env={"LLAMA_ARG_CTX_SIZE": "1024", "LLAMA_ARG_UBATCH": "64"})
    plan = json.loads(result.stdout)["plan"]
    assert (plan["context_tokens"], plan["step_tokens"]) == (1024, 64)
    assert 0.97 < plan["workers"][0]["planned_bytes"]["total"] / (100 << 20) <= 1
    assert "small-moe-fitted.gguf exists" in shoal.run(*command).stderr


def test_with_no_text_it_prunes_nothing_and_says_so(shoal):
    fitting = Fitting(shoal, "wide-moe")
    result = fitting.run("--size", fitting.bytes // 7, "--json", text=False)
    assert "from the weights alone, nothing is pruned" in result.stderr
    report = json.loads(result.stdout)
    assert report["experts"] == report["source_experts"] == 7
    assert not any("divergence" in key for key in report)
    assert not any("2_" in kind for kind in types_of(fitting.output).values())
    assert "needs the experts' scores" in fitting.run("--keep-experts", 5, text=False).stderr


def test_a_quantized_tensor_that_keeps_its_type_is_copied(shoal):
    fitting = Fitting(shoal, "tiny-mixed")
    fitting.report("--size", fitting.bytes * 9 // 10, "--keep-experts", 7)
    before, after = types_of(fitting.source), types_of(fitting.output)
    source, fitted = arrays_of(fitting.source), arrays_of(fitting.output)
    assert before != after
    for name in before:
        assert fitted[name].nbytes <= source[name].nbytes
        if before[name] == after[name]:
            np.testing.assert_array_equal(fitted[name], source[name])


@pytest.mark.parametrize(("split", "sizes"), [("auto", ("58M", "50M")), ("tensor", ("54M", "54M"))])
def test_the_workers_serve_what_was_fitted_to_them(shoal, split, sizes):
    fitting = Fitting(shoal, "small-moe")
    asked = ("-c", 2048, "-ub", 64, "-np", 2, "--split", split)
    addresses = [shoal.worker("--memory", size).address for size in sizes]
    workers = ("--workers", ",".join(addresses))
    assert "`shoal fit` makes" in shoal.run("plan", "-m", fitting.source, *workers, *asked).stderr

    fitting.report(*workers, *asked, text=False)
    server = shoal.serve("-m", fitting.output, *workers, *asked)
    answer = server.post("/v1/completions", {"prompt": [5] * 2000, "max_tokens": 4})
    assert answer.status == 200, answer.text
    planned = sum(worker["planned_bytes"]["total"] for worker in server.cluster()["workers"])
    assert 0.97 < planned / (108 << 20) <= 1


def test_leaves_room_for_the_usual_sequences_and_for_the_mtp_head(shoal):
    fitting = Fitting(shoal, "tiny-qwen35moe")

    def flags(memory):
        return "--node", f"memory={memory},bandwidth=50G", "-c", 512, "--cache-ram", 0

    def plan(path, memory):
        return json.loads(shoal.run("plan", "-m", path, *flags(memory), "--json").stdout)

    roomy = plan(fitting.source, "9G")
    memory = roomy["workers"][0]["planned_bytes"]["total"] - fitting.bytes // 2
    fitting.report(*flags(memory))
    keys = ("slots", "step_tokens", "spec_type")
    fitted, cramped = plan(fitting.output, memory), plan(fitting.source, memory)
    assert [fitted[key] for key in keys] == [roomy[key] for key in keys]
    assert [cramped[key] for key in keys] != [roomy[key] for key in keys]
    assert "draft-mtp" in fitted["spec_type"]


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (MODEL, (), "fits as it is"),
        (MODEL, ("--keep-experts", 2), "needs a model with routed experts"),
        ("tiny-granitemoe", ("--keep-experts", 2), "from the 3 that a token uses to the 8"),
        ("tiny-granitemoe", ("--keep-experts", 9), "from the 3 that a token uses to the 8"),
        (MODEL, ("--chunk-size", 100), "has 384 tokens, and needs 400"),
        (MODEL, ("--size", 0), "too small for any file"),
        (MODEL, ("--max-divergence", 0), "above zero"),
        (MODEL, ("--size", "2M", "-o", "/nowhere/x.gguf"), "cannot write /nowhere/x.gguf"),
        ("tiny-llama", ("--size", "2M", "--imatrix", THEIR_MATRIX), "is of another model"),
    ],
)
def test_refuses_before_it_calibrates(shoal, model, flags, message):
    complaint = Fitting(shoal, model).refusal(*flags)
    assert message in complaint and "calibrating" not in complaint


def test_never_writes_over_what_it_reads(shoal):
    fitting = Fitting(shoal, shutil.copy(model_path(MODEL), shoal.folder / "source.gguf"))
    matrix = shutil.copy(THEIR_MATRIX, fitting.matrix)
    draft = shutil.copy(model_path("tiny-q8_0"), shoal.folder / "draft.gguf")
    for path in (fitting.source, fitting.text, fitting.held_out, matrix, draft):
        before = path.read_bytes()
        for flag in ("-o", "--save-imatrix"):
            result = fitting.run(
                "--size", "2M", "--imatrix", matrix, "-md", draft, *LENIENT, flag, path
            )
            assert result.returncode == 1 and str(path) in result.stderr
        assert path.read_bytes() == before


def test_a_damaged_weight_is_named_and_leaves_no_file(shoal):
    path = shutil.copy(model_path(MODEL), shoal.folder / "damaged.gguf")
    arrays_of(path, "r+")["blk.2.ffn_up.weight"][5, 5] = np.nan
    for text in (True, False):
        complaint = Fitting(shoal, path).refusal("--size", "3M", text=text)
        assert "blk.2.ffn_" in complaint and "the model is damaged" in complaint
