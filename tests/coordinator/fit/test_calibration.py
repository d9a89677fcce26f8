"""What calibration gathers, against llama-imatrix and transformers, and how it is kept."""

import json
import os
import shutil
import signal
import stat

import gguf
import numpy as np
import pytest

from tests.e2e.harness import wait_for
from tests.models import model_path
from tests.models.oracle.calibration import CHUNK, PLAIN_TEXT, SCORED_MODELS, SCORES
from tests.models.oracle.importance import MODEL, THEIR_MATRIX

from .fitting import LENIENT, Fitting, arrays_of, scores_in


def kept_files(shoal, pattern):
    return sorted(shoal.folder.glob(f"cache/shoal/fit-v1/*/{pattern}"))


def test_the_matrix_is_llama_imatrixs(shoal):
    fitting = Fitting(shoal, MODEL)
    ours = fitting.gather()
    theirs = arrays_of(THEIR_MATRIX)
    assert set(ours) == {name for name in theirs if name.endswith((".in_sum2", ".counts"))}
    for name, values in ours.items():
        # They round activations to 16 bits.
        np.testing.assert_allclose(values, theirs[name], rtol=0.01, err_msg=name)
    keys, their_keys = (gguf.GGUFReader(path).fields for path in (fitting.matrix, THEIR_MATRIX))
    for key in ("general.type", "imatrix.datasets", "imatrix.chunk_count", "imatrix.chunk_size"):
        assert (keys[key].contents(), keys[key].types) == (
            their_keys[key].contents(),
            their_keys[key].types,
        )


@pytest.mark.parametrize("name", SCORED_MODELS)
def test_the_scores_are_those_of_transformers(shoal, name):
    arrays = Fitting(shoal, name).gather()
    expected = json.loads(SCORES.read_text())[name]
    assert len(expected) == sum(key.endswith(".saliency") for key in arrays) > 0
    for layer, scores in expected.items():
        np.testing.assert_allclose(scores_in(arrays, layer), scores, rtol=1e-4)


def test_a_quantized_source_is_run_with_no_rounding_of_activations(shoal):
    """Rounding them would move these sums by some hundredths."""
    widened = shoal.folder / "widened.gguf"
    shoal.run("convert", model_path("tiny-q4_k_m"), "--outtype", "f32", "-o", widened)
    exact = {name: values.copy() for name, values in Fitting(shoal, widened).gather().items()}
    for name, values in Fitting(shoal, "tiny-q4_k_m").gather().items():
        np.testing.assert_allclose(values, exact[name], rtol=2e-3, err_msg=name)


def test_some_of_the_text_is_kept_from_calibration(shoal):
    fitting = Fitting(shoal, "tiny-granitemoe")
    fitting.texts = ("-f", fitting.text, "--chunk-size", CHUNK)
    report = fitting.report("--size", fitting.bytes // 4)
    assert report["calibration_tokens"] == len(PLAIN_TEXT) - 2 * CHUNK
    assert report["scored_tokens"] == CHUNK // 2 - 1
    assert fitting.report("--chunks", 5, "--dry-run")["calibration_tokens"] == 3 * CHUNK


def test_goes_on_after_a_kill_to_the_same_file(shoal):
    fitting = Fitting(shoal, "tiny-qwen35moe")
    fitting.text.write_text(PLAIN_TEXT * 8)
    flags = ("--size", fitting.bytes // 5, "--keep-experts", 11, *LENIENT)
    process = shoal.start(*fitting.command(*flags))
    wait_for(lambda: kept_files(shoal, "notes-2.gguf"), "three layers")
    process.stop(signal.SIGKILL)
    assert not fitting.output.exists()

    damaged = shutil.copytree(shoal.folder / "cache" / "shoal", shoal.folder / "other")
    for rows in damaged.glob("fit-v1/*/rows-*"):
        rows.write_bytes(b"\1" + rows.read_bytes()[1:-1] + b"\1")

    resumed = fitting.run(*flags)
    assert "going on after" in resumed.stderr
    assert not kept_files(shoal, "rows-*")
    first = fitting.output.read_bytes()
    whole = fitting.run(*flags, "--cache-dir", damaged, "-t", 2)
    assert "calibrating afresh" in whole.stderr
    assert (whole.stdout, fitting.output.read_bytes()) == (resumed.stdout, first)


def test_is_kept_privately_for_the_same_model_and_text_unless_damaged(shoal):
    fitting = Fitting(shoal, "tiny-granitemoe")
    flags = ("--dry-run", "--json", *LENIENT, "--size")
    first = fitting.run(*flags, fitting.bytes // 4)
    assert "calibrating" in first.stderr
    assert "calibrating" not in fitting.run(*flags, fitting.bytes // 5).stderr
    notes = kept_files(shoal, "notes-1.gguf")[0]
    assert stat.S_IMODE(notes.stat().st_mode) == 0o600

    arrays_of(notes, "r+")["blk.1.attn_q.weight.in_sum2"].flat[3] *= 2
    again = fitting.run(*flags, fitting.bytes // 4)
    assert "calibrating afresh" in again.stderr
    assert again.stdout == first.stdout

    fitting.text.write_text("Q" + PLAIN_TEXT)
    assert "calibrating:" in fitting.run(*flags, fitting.bytes // 4).stderr


def test_a_copy_of_the_model_is_the_same_model_and_old_rows_are_deleted(shoal):
    Fitting(shoal, "tiny-qwen3").report("--dry-run")
    (other := shoal.folder / "cache/shoal/fit-v1/other").mkdir()
    for name in ("rows-1", "rows-2", "notes-1.gguf", "lock"):
        (other / name).touch()
    for name in ("rows-1", "notes-1.gguf"):
        os.utime(other / name, (0, 0))
    copy = shutil.copy(model_path("tiny-qwen3"), shoal.folder / "copy.gguf")
    assert "using the calibration" in Fitting(shoal, copy).run("--dry-run").stderr
    assert {path.name for path in other.iterdir()} == {"rows-2", "notes-1.gguf", "lock"}


def test_markup_is_text_unless_it_is_said_to_be_markup(shoal):
    fitting = Fitting(shoal, "tiny-qwen3")
    fitting.text.write_text("<|im_end|>" * 4 * CHUNK)
    assert fitting.report("--dry-run", "--parse-special")["calibration_tokens"] == 4 * CHUNK
    assert fitting.report("--dry-run")["calibration_tokens"] > 16 * CHUNK


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode() + b"\n",
    ],
)
def test_a_text_as_editors_save_it_is_the_same_text(shoal, save):
    fitting = Fitting(shoal, "tiny-qwen3")
    text = "\n".join(PLAIN_TEXT[at : at + 30] for at in range(0, len(PLAIN_TEXT), 30))
    fitting.text.write_text(text)
    fitting.report("--dry-run")
    fitting.text.write_bytes(save(text))
    assert "using the calibration" in fitting.run("--dry-run").stderr
