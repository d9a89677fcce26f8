"""`shoal bench`. These check what it reports, never how fast anything is."""

import json
import re
import statistics

import pytest

from tests.bench.turns import Contestant
from tests.e2e.harness import PROGRAM
from tests.models import model_path

MODEL = "tiny-qwen35moe"


def bench(shoal, *flags):
    return shoal.run("bench", "-m", model_path(MODEL), "-t", 1, *flags)


def test_predictions_learn_from_a_warm_up(shoal):
    flags = ("--local-workers", 2, "--split", "layers", "--json", "-p", 0, "-n", 4, "-r", 1)
    # Lessons come after so much work, of which a busy machine does little in a second.
    for seconds in (2, 8, 32):
        result = bench(shoal, *flags, "--warm-up", seconds)
        assert result.returncode == 0, result.stderr
        report = json.loads(result.stdout)
        [test] = report["tests"]
        if test["predicted_tokens_per_second"] != test["surveyed_tokens_per_second"]:
            break
    assert 0 < test["predicted_tokens_per_second"] != test["surveyed_tokens_per_second"]
    assert all(worker["corrections"]["step"] != 1 for worker in report["plan"]["workers"])


def test_every_combination_on_two_workers(shoal):
    result = bench(
        shoal,
        *("--local-workers", 2, "--split", "layers", "-ub", 32, "--json"),
        *("-p", 24, "-n", 4, "-d", "0,40", "--concurrency", "1,9", "-r", 2),
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert [test["name"] for test in report["tests"]] == [
        phase + depth + concurrency
        for concurrency in ("", " x9")
        for depth in ("", " @ d40")
        for phase in ("pp24", "tg4")
    ]
    for test in report["tests"]:
        assert len(test["samples"]) == 2
        assert min(test["samples"]) > 0
        assert test["cached_tokens"] == test["depth"]
        assert test["tokens_per_second"] == pytest.approx(statistics.mean(test["samples"]))
        assert test["standard_deviation"] == pytest.approx(statistics.stdev(test["samples"]))
        assert 0 < test["predicted_tokens_per_second"] < test["limit_tokens_per_second"]
        assert 0 < test["first_token_seconds"]["p50"] <= test["first_token_seconds"]["p99"]
        assert (test["inter_token_seconds"] is None) == (test["phase"] == "prefill")

    # One prompt's rate follows from the wait for its token.
    alone = report["tests"][0]
    assert min(alone["samples"]) == pytest.approx(24 / alone["first_token_seconds"]["p99"])
    assert report["plan"]["slots"] == 9
    for worker in report["plan"]["workers"]:
        assert worker["peak_resident_bytes"] > worker["planned_bytes"]["weights"]


def test_the_table_for_one_worker_in_the_process(shoal):
    result = bench(shoal, "-p", 0, "-n", 4, "-r", 1)
    assert result.returncode == 0, result.stderr
    assert re.search(r"(?m)^tg4 +[\d.]+ +0\.0 +\d+% +[\d.]+ ", result.stdout)
    assert not re.search(r"(?m)^pp", result.stdout)
    assert "PEAK" in result.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("-p", 0, "-n", 0), "nothing to measure"),
        (("--concurrency", 0), "--concurrency"),
        (("-c", 256), "pp512 needs a context of 513 tokens"),
        (("-np", 2, "--concurrency", 3), "pp512 x3 needs -np 3"),
        (("-c", 1024, "--concurrency", 2), "pp512 x2 needs -c 1088"),
    ],
)
def test_refusals_name_their_cause(shoal, flags, cause):
    result = bench(shoal, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_taking_turns_waits_before_each_repetition():
    command = [
        PROGRAM,
        "bench",
        "-m",
        model_path(MODEL),
        *["-t", "1", "-p", "8", "-n", "2", "-r", "2", "--json"],
    ]
    with Contestant("one", command) as contestant:
        for _ in range(4):
            assert contestant.wants_turn
            contestant.take_turn()
        assert not contestant.wants_turn
        assert [len(test["samples"]) for test in contestant.report()["tests"]] == [2, 2]
