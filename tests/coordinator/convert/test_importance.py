"""`shoal convert --imatrix`, against llama-quantize with the same matrix."""

import json
import shutil
import struct

import gguf
import numpy as np
import pytest

from tests.models import model_path
from tests.models.oracle.importance import (
    ERRORS,
    MODEL,
    TENSOR,
    THEIR_MATRIX,
    THEIR_OLDER_MATRIX,
    TYPES,
    weighted_error,
    write_uneven_matrix,
)
from tests.models.oracle.quality import decoded, types_of, values_of

from .test_convert import refusal, tensors_of
from .test_quantize import UP, quantize, with_rows


def with_type(shoal, kind, *flags, name="out.gguf"):
    override = ("--tensor-type", f"{TENSOR}={kind}")
    return quantize(shoal, model_path(MODEL), "F16", *override, *flags, name=name)


@pytest.mark.parametrize("kind", TYPES)
def test_errs_no_more_than_llama_quantize_and_less_than_unweighted(shoal, kind):
    matrix = write_uneven_matrix(shoal.folder / "uneven.gguf")
    output = with_type(shoal, kind, "--imatrix", matrix)
    assert types_of(output)[TENSOR] == kind
    error = weighted_error(output, matrix)
    assert error < 1.03 * json.loads(ERRORS.read_text())[kind]
    assert error < 0.85 * weighted_error(with_type(shoal, kind), matrix)


@pytest.mark.parametrize("kind", ["Q2_K", "Q3_K"])
def test_a_large_weight_that_counts_for_nothing_is_clipped(shoal, kind):
    is_large = np.arange(256) % 16 == 3
    row = np.where(is_large, 3, np.sin(np.arange(256)))
    sums = np.where(is_large, 1e-6, 1)
    matrix = write_older(shoal.folder / "matrix.dat", UP, sums)
    flags = ("--tensor-type", f"{UP}={kind}", "--imatrix", matrix)
    rounded = values_of(quantize(shoal, with_rows(shoal, [row]), "F16", *flags))[UP][0]
    assert (rounded[is_large] < 2.6).mean() > 0.5


def test_two_bits_shrink_weights_by_half_as_much_as_least_squares_would(shoal):
    """Least squares leaves them too small by just the share that their squared error has."""
    exact = values_of(model_path(MODEL))[TENSOR]
    rounded = values_of(with_type(shoal, "iq2_xxs"))[TENSOR]
    shrinkage = 1 - (rounded * exact).sum() / (exact**2).sum()
    assert 0.4 < shrinkage / (((rounded - exact) ** 2).sum() / (exact**2).sum()) < 0.6


def test_the_older_format_gives_what_the_newer_does(shoal):
    newer = values_of(with_type(shoal, "iq2_s", "--imatrix", THEIR_MATRIX))[TENSOR]
    older = values_of(with_type(shoal, "iq2_s", "--imatrix", THEIR_OLDER_MATRIX))[TENSOR]
    unweighted = values_of(with_type(shoal, "iq2_s"))[TENSOR]
    assert np.mean(older == newer) > 0.99 > 0.5 > np.mean(unweighted == newer)


def write_older(path, name, sums, calls=4):
    values = (calls * np.asarray(sums)).astype(np.float32)
    head = struct.pack(f"<ii{len(name)}sii", 1, len(name), name.encode(), calls, values.size)
    path.write_bytes(head + values.tobytes())
    return path


@pytest.mark.parametrize(
    ("model", "name", "parts"),
    [
        ("tiny-qwen3moe", "blk.0.ffn_up_exps.weight", 8),
        # llama.cpp multiplies by this plain matrix in three groups.
        ("tiny-deepseek4", "blk.0.attn_output_a.weight", 3),
    ],
)
def test_each_part_of_a_tensor_has_sums_of_its_own(shoal, model, name, parts):
    """The last was never reached, for which the older format has ones."""
    exact = decoded(tensors_of(gguf.GGUFReader(model_path(model)))[name])
    exact = exact.reshape(parts, -1, exact.shape[-1])
    columns = np.arange(exact.shape[-1])
    sums = [np.where(columns % 16 == part, 1e-3, 1e-6) for part in range(parts - 1)]
    matrix = write_older(shoal.folder / "older.dat", name, [*sums, np.ones(len(columns))])
    flags = ("--tensor-type", f"{name}=q4_0", "--imatrix", matrix)
    rounded = decoded(
        tensors_of(gguf.GGUFReader(quantize(shoal, model_path(model), "F32", *flags)))[name]
    )
    errors = (rounded.reshape(exact.shape) - exact) ** 2
    for part in range(parts - 1):
        assert errors[part][:, part::16].mean() < 0.4 * errors[part][:, 15::16].mean()


def test_warns_of_two_bits_with_no_matrix(shoal):
    flags = ("--tensor-type", "ffn_down=iq2_xs", "-o", shoal.folder, "--dry-run")
    command = ("convert", model_path(MODEL), *flags)
    assert "far better with --imatrix: 4 of" in shoal.run(*command).stderr
    assert "imatrix" not in shoal.run(*command, "--imatrix", THEIR_MATRIX).stderr


@pytest.mark.parametrize("sums", [0, 3e38, 1e-40])
def test_extreme_sums_do_no_harm(shoal, sums):
    matrix = shutil.copy(THEIR_MATRIX, shoal.folder / "flat.gguf")
    tensors_of(gguf.GGUFReader(matrix, "r+"))[f"{TENSOR}.in_sum2"].data[:] = sums
    flat = values_of(with_type(shoal, "iq3_s", "--imatrix", matrix))[TENSOR]
    np.testing.assert_array_equal(flat, values_of(with_type(shoal, "iq3_s"))[TENSOR])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: b"", "neither of llama-imatrix's formats"),
        (lambda _: b"A text, given by mistake.\n" * 9, "neither of llama-imatrix's formats"),
        (lambda _: THEIR_OLDER_MATRIX.read_bytes()[:3000], "cut short"),
        (lambda _: model_path("micro").read_bytes(), "a GGUF file of another kind"),
        (lambda whole: whole.replace(b".counts", b".amount"), "do not match"),
        (lambda whole: whole.replace(b".weight.", b".others."), "no matrix in common"),
    ],
)
def test_refuses_what_is_no_matrix_of_the_model(shoal, change, message):
    (path := shoal.folder / "bad").write_bytes(change(THEIR_MATRIX.read_bytes()))
    complaint = refusal(shoal, model_path(MODEL), "--imatrix", path)
    assert message in complaint and str(path) in complaint


def test_refuses_the_matrix_of_a_model_with_other_shapes(shoal):
    assert "is of another model" in refusal(
        shoal, model_path("tiny-llama"), "--imatrix", THEIR_MATRIX
    )


def test_refuses_sums_that_are_not_finite(shoal):
    matrix = shutil.copy(THEIR_MATRIX, shoal.folder / "nan.gguf")
    tensors_of(gguf.GGUFReader(matrix, "r+"))[f"{TENSOR}.in_sum2"].data.flat[7] = np.nan
    assert "negative or not finite" in refusal(shoal, model_path(MODEL), "--imatrix", matrix)
