"""`shoal perplexity`, against what llama-perplexity wrote and printed, and against numpy."""

import json
import shutil

import numpy as np
import pytest

from tests.models import model_path
from tests.models.oracle import quality

MODEL = quality.BASE_MODEL
THEIRS = json.loads(quality.FIGURES.read_text())
HEAD = 20  # bytes before a base file's tokens


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_text(quality.TEXT)
    return path


def perplexity(shoal, model, *flags):
    return shoal.run("perplexity", "-m", model_path(model), "-t", 1, *flags)


def report(shoal, model, *flags):
    result = perplexity(shoal, model, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def against(base):
    return "--kl-divergence-base", base, "--kl-divergence"


def read_base(path):
    """Its head and tokens as bytes, and its rows of log-probabilities."""
    data = path.read_bytes()
    length, vocabulary, chunks = np.frombuffer(data, "<u4", 3, 8)
    start = HEAD + 4 * length * chunks
    rows = np.frombuffer(data, "<u2", offset=start).reshape(-1, 4 + vocabulary + vocabulary % 2)
    steps, floors = rows[:, :4].copy().view("<f4").T[:, :, None]
    return data[:start], floors + steps * rows[:, 4 : 4 + vocabulary]


@pytest.mark.parametrize(
    "workers", [(), ("--local-workers", 2, "--split", "layers", "-ub", 4, "-np", 2)]
)
def test_scores_and_records_as_llama_perplexity_does(shoal, text, workers):
    base = shoal.folder / "base.kld"
    flags = ("-f", text, "-c", quality.LENGTH, "--chunks", quality.CHUNKS, *quality.EXACT)
    ours = report(shoal, MODEL, *flags, "--kl-divergence-base", base, *workers)
    assert (ours["chunks"], ours["chunk_tokens"], ours["scored_tokens"]) == (3, 16, 21)
    for key in ("perplexity", "perplexity_uncertainty"):
        assert ours[key] == pytest.approx(THEIRS["base"][key], rel=1e-4)
    (head, rows), (their_head, their_rows) = read_base(base), read_base(quality.BASE_FILE)
    assert head == their_head
    np.testing.assert_allclose(rows, their_rows, atol=5e-4)


def test_compares_with_a_base_file_of_llama_perplexity(shoal, text):
    flags = (*against(quality.BASE_FILE), *quality.EXACT)
    same = report(shoal, MODEL, *flags, "-f", text)
    assert abs(same["maximum_kl_divergence"]) < 1e-3
    assert same["same_top_share"] == 1

    other = quality.write_other_model(shoal.folder)
    result = shoal.run("perplexity", "-m", other, "-t", 1, *flags, "--json")
    ours = json.loads(result.stdout)
    for key, expected in THEIRS["other"].items():
        assert ours[key] == pytest.approx(expected, rel=1e-3), key

    # llama-perplexity gives no median or maximum of so few tokens.
    own = shoal.folder / "other.kld"
    chunks = ("-f", text, "-c", quality.LENGTH, "--chunks", quality.CHUNKS, *quality.EXACT)
    shoal.run("perplexity", "-m", other, "-t", 1, *chunks, "--save-all-logits", own)
    base, rows = read_base(quality.BASE_FILE)[1], read_base(own)[1]
    divergences = (np.exp(base) * (base - rows)).sum(axis=1)
    assert ours["median_kl_divergence"] == pytest.approx(np.median(divergences), rel=0.01)
    assert ours["maximum_kl_divergence"] == pytest.approx(divergences.max(), rel=0.01)


def test_prints_a_table_and_its_progress(shoal):
    result = perplexity(shoal, MODEL, *against(quality.BASE_FILE), "--chunks", 2, "-c", 512)
    assert "14 in 2 x 16" in result.stdout
    assert "KL divergence, median" in result.stdout
    assert "scoring: 100% of 14 tokens" in result.stderr
    assert "-c has no effect" in result.stderr


def spliced(offset, data):
    return lambda whole: whole[:offset] + data + whole[offset + len(data) :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a base file"),
        (spliced(0, b"GGUF"), "is not a base file"),
        (lambda data: data[:100], "claims 3 chunks of 16 tokens in 100 bytes"),
        (lambda data: data[:-1], "holds 2 of its 3 chunks; make it again, or give --chunks 2"),
        (spliced(8, bytes(4)), "claims 3 chunks of 0 tokens"),
        (spliced(12, (1024).to_bytes(4, "little")), "a vocabulary of 1024, and this one has 1003"),
        (spliced(16, b"\xff" * 4), "claims 4294967295 chunks"),
        (spliced(HEAD, b"\xff" * 4), "it has token -1"),
        (lambda data: data[:-3000] + bytes(3000), "is damaged: the probabilities of row"),
    ],
)
def test_refuses_a_base_file(shoal, damage, message):
    (base := shoal.folder / "base.kld").write_bytes(damage(quality.BASE_FILE.read_bytes()))
    result = perplexity(shoal, MODEL, *against(base))
    assert result.returncode == 1
    assert f"{base} is " in result.stderr
    assert message in result.stderr


def test_refuses_flags_that_cannot_be_obeyed(shoal, text):
    (other := shoal.folder / "other.txt").write_text("Another " + quality.TEXT)
    for flags, message in [
        ((), "no text: give -f FILE"),
        (("--kl-divergence",), "needs --kl-divergence-base"),
        (("-f", text, "-c", 4096), "too few for a chunk of 4096"),
        (("-f", text, "-c", 2), "-c must be at least 3"),
        (("-f", other, *against(quality.BASE_FILE)), "was made from another text"),
        (("-f", text, "-c", 16, "--kl-divergence-base", other), "so it is not replaced"),
    ]:
        result = perplexity(shoal, MODEL, *flags)
        assert result.returncode == 1
        assert message in result.stderr
    assert other.read_text() == "Another " + quality.TEXT


def test_a_full_disk_leaves_the_old_base_file(shoal, text):
    (folder := shoal.folder / "out").mkdir()
    base = shutil.copy(quality.BASE_FILE, folder / "base.kld")
    command = ("perplexity", "-m", model_path(MODEL), "-t", 1, "-f", text, "-c", 16)
    limit = ("env", "--ignore-signal=XFSZ", "prlimit", "--fsize=20000")
    result = shoal.run(*command, "--kl-divergence-base", base, prefix=limit)
    assert result.returncode == 1 and f"cannot write {base}" in result.stderr
    assert list(folder.iterdir()) == [base]
    assert base.read_bytes() == quality.BASE_FILE.read_bytes()
