"""Which experts `shoal fit` keeps, as the `gguf` package reads its files."""

import gguf
import numpy as np
import pytest

from tests.models import model_path
from tests.models.oracle.calibration import CHUNK
from tests.models.oracle.importance import PRUNED_MODELS, write_matrix
from tests.models.oracle.quality import values_of
from tests.models.presets import PRESETS

from .fitting import Fitting, arrays_of, scores_in

BY_EXPERT = ("_exps.", "ffn_gate_inp.", "exp_probs_b")


def best_in(arrays, layer, count):
    unreached = arrays[f"blk.{layer}.ffn_down_exps.weight.counts"].ravel() == 0
    scores = np.where(unreached, np.inf, scores_in(arrays, layer))
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def check_table(table, whole, kept):
    stays = np.isin(whole, kept)
    assert 0 < stays.mean() < 1
    np.testing.assert_array_equal(kept[table][stays], whole[stays])
    for own, old in zip(table, stays, strict=True):
        assert len({*own[~old]} - {*own[old]}) == (~old).sum()


@pytest.mark.parametrize("name", PRUNED_MODELS)
def test_keeps_the_highest_scores_and_nothing_else_changes(shoal, name):
    fitting, preset = Fitting(shoal, name), PRESETS[name]
    count = preset.experts - 2
    report = fitting.report("--keep-experts", count, "--save-imatrix", fitting.matrix)
    scores, source, pruned = map(arrays_of, (fitting.matrix, fitting.source, fitting.output))
    assert list(pruned) == list(source)
    for tensor, values in pruned.items():
        expected = source[tensor]
        if "tid2eid" in tensor:
            check_table(values, expected, best_in(scores, tensor.split(".")[1], count))
            continue
        if any(mark in tensor for mark in BY_EXPERT):
            expected = expected[best_in(scores, tensor.split(".")[1], count)]
        if values.dtype != np.uint8:  # an n-gram table, which is Q8_0 for workers
            np.testing.assert_allclose(
                values.ravel(), expected.ravel(), rtol=1e-3, atol=1e-7, err_msg=tensor
            )
    keys = gguf.GGUFReader(fitting.output).fields
    assert keys[f"{preset.architecture}.expert_count"].contents() == count == report["experts"]
    assert report["mean_kl_divergence"] == pytest.approx(
        fitting.divergence(fitting.output), rel=0.03, abs=2e-3
    )
    if preset.mtp:
        flags = ("-m", fitting.output, "--spec-type", "draft-mtp", "-p", 8, "-n", 4, "-r", 1)
        assert shoal.run("bench", *flags).returncode == 0


def test_a_kept_expert_is_rounded_by_its_own_importance(shoal):
    fitting, name = Fitting(shoal, "small-moe"), "blk.0.ffn_up_exps.weight"
    experts, columns, kept = PRESETS["small-moe"].experts, PRESETS["small-moe"].hidden, 12
    is_vital = np.arange(columns) % experts == np.arange(experts)[:, None]
    ranks = np.arange(1, experts + 1, dtype="f4")[:, None]  # so the last ones are kept
    arrays = {f"{name}.in_sum2": np.where(is_vital, 1e6, 1e3).astype("f4")}
    arrays[f"{name}.counts"] = counts = 0 * ranks + 1000
    for layer in range(PRESETS["small-moe"].layers):
        down = f"blk.{layer}.ffn_down_exps.weight"
        arrays[f"{down}.in_sum2"] = np.ones((experts, PRESETS["small-moe"].ffn), "f4")
        arrays |= {f"{down}.counts": counts, f"{down}.saliency": ranks}
    write_matrix(fitting.matrix, arrays)
    flags = ("--keep-experts", kept, "--imatrix", fitting.matrix, "--size", fitting.bytes // 4)
    assert fitting.run(*flags, text=False).returncode == 0
    exact = values_of(fitting.source)[name].reshape(experts, -1, columns)[-kept:]
    errors = ((values_of(fitting.output)[name].reshape(exact.shape) - exact) ** 2).mean(axis=1)
    assert 0 < errors.mean() < 0.2 * (exact**2).mean()
    for error, vital in zip(errors, is_vital[-kept:], strict=True):
        assert error[vital].mean() < 0.5 * error[~vital].mean()


@pytest.mark.parametrize("name", ["tiny-granitemoe", "tiny-glm4moe-mtp"])
def test_experts_that_the_text_never_reached_are_counted_and_kept(shoal, name):
    fitting = Fitting(shoal, name)
    fitting.text.write_text("Q" * 8 * CHUNK)
    arrays = fitting.gather()
    unreached = [
        np.flatnonzero(values == 0)
        for name, values in arrays.items()
        if name.endswith("ffn_down_exps.weight.counts")
    ]
    assert f"never reached, over all layers: {sum(map(len, unreached))}. They have no score" in (
        fitting.run("--dry-run").stdout
    )
    least = max(map(len, unreached)) + PRESETS[name].experts_used
    assert f"at least {least} must be kept" in fitting.refusal("--keep-experts", least - 1)


def test_saved_scores_prune_with_no_text_and_spare_the_unreached(shoal):
    fitting = Fitting(shoal, "tiny-granitemoe")
    fitting.gather()
    arrays = arrays_of(fitting.matrix, "r+")
    lowest = np.argsort(scores_in(arrays, 1))[:2]
    for ending in ("counts", "saliency"):
        arrays[f"blk.1.ffn_down_exps.weight.{ending}"][lowest[0]] = 0
    report = fitting.report("--keep-experts", 7, "--imatrix", fitting.matrix, text=False)
    assert report["unreached_experts"] == 1
    router = "blk.1.ffn_gate_inp.weight"
    expected = np.delete(arrays_of(fitting.source)[router], lowest[1], axis=0)
    np.testing.assert_array_equal(arrays_of(fitting.output)[router], expected)


def test_the_search_drops_experts_only_where_that_costs_less_than_rounding(shoal):
    path = shoal.folder / "lopsided.gguf"
    path.write_bytes(model_path("tiny-qwen3moe").read_bytes())
    size = ("--size", path.stat().st_size // 5, "--dry-run")
    assert Fitting(shoal, path).report(*size)["experts"] == 8
    for name, values in arrays_of(path, "r+").items():
        if "ffn_down_exps" in name:
            values *= 0.01
    assert Fitting(shoal, path).report(*size)["experts"] < 8


def test_far_fewer_experts_than_were_tried_are_expected_to_cost_far_more(shoal):
    fitting = Fitting(shoal, "tiny-qwen3moe")
    half, quarter = (
        fitting.report("--keep-experts", count, "--dry-run")["expected_kl_divergence"]
        for count in (4, 2)
    )
    assert quarter > 3 * half > 0


def test_a_head_in_its_own_file_keeps_every_expert(shoal):
    fitting = Fitting(shoal, "tiny-deepseek4")
    head = ("-md", model_path("tiny-deepseek4-head"), "--cache-ram", 0)
    assert "cannot draft for a pruned" in fitting.refusal(*head, "--keep-experts", 6)
    roomy = fitting.report(*head, "--dry-run")["plan"]["workers"][0]["planned_bytes"]["total"]
    node = ("--node", f"memory={roomy - fitting.bytes // 2},bandwidth=50G")
    report = fitting.report(*head, *node)
    assert report["bytes"] < fitting.bytes
    assert report["experts"] == report["source_experts"]
    assert "draft-mtp" in report["plan"]["spec_type"]
