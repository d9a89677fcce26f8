"""Reboots, small disks, lost context, flapping and slow workers, with real processes.

The timeouts are scaled down. With SHOAL_TEST_UNSCALED=1 they are the defaults.
"""

import json
import os
import re
import signal
import time
from contextlib import closing

import pytest

from tests.models import model_path

from .disruption import EXACT, Fleet, Stream, throttled
from .harness import wait_for

UNSCALED = "SHOAL_TEST_UNSCALED" in os.environ
BACKOFF = 30 if UNSCALED else 2
TIMEOUT = 600 if UNSCALED else 4
REBOOT = 300 if UNSCALED else 3
SCALED_BACKOFF = () if UNSCALED else ("--fault-backoff", BACKOFF)
SCALED_TIMEOUT = () if UNSCALED else ("--recovery-timeout", TIMEOUT)
PATIENCE = 900 if UNSCALED else 60

# With nothing that a survivor could give up to make room.
SIZES = (*EXACT, "-np", 2, "-ub", 32, "--ctx-checkpoints", 0, "--spec-type", "none")
SHORT = {"prompt": [300, 301], "max_tokens": 20, "temperature": 0}
LONG = {"prompt": list(range(300, 400)), "max_tokens": 600, "temperature": 0}


@pytest.fixture(scope="module")
def model():
    return ("-m", model_path("tiny-qwen35moe"), *SIZES)


@pytest.fixture(scope="module")
def expected(module_shoal, model):
    """The text for a request, from one worker that is left alone."""
    server = module_shoal.serve(*model)
    return lambda request: Stream(server, request).text()


@pytest.fixture(scope="module")
def planned(module_shoal, model):
    """The bytes that one worker needs for the whole model with so much context, by their use."""

    def plan(context):
        report = module_shoal.run("plan", *model, "-c", context, "--json")
        return json.loads(report.stdout)["workers"][0]["planned_bytes"]

    return plan


def fleet_of_two(shoal, model, memory, *flags):
    return Fleet(
        shoal, 2, *model, "--split", "layers", *flags, worker_flags=lambda _: ("--memory", memory)
    )


def half_of_the_model(planned):
    return planned(1024)["total"] - planned(1024)["weights"] * 4 // 10


def kill_under(fleet, request):
    """An open stream, during which the second worker was killed."""
    stream = Stream(fleet.server, request, patience=PATIENCE)
    while not stream.pieces:
        assert stream.error is None
        time.sleep(0.001)
    fleet.signal(1, signal.SIGKILL)
    assert stream.finish_reason is None
    return stream


def test_open_and_new_requests_wait_through_a_reboot(shoal, model, planned, expected):
    fleet = fleet_of_two(shoal, model, half_of_the_model(planned), "-c", 1024)
    server = fleet.server
    before = kill_under(fleet, LONG)
    wait_for(lambda: server.get("/health").status == 503, "the outage to show")
    assert server.get("/ready").status == 200
    during = Stream(server, SHORT, patience=PATIENCE)
    with closing(server.connect(PATIENCE)) as unstreamed:
        unstreamed.request("POST", "/v1/completions", json.dumps({**SHORT, "ignore_eos": True}))
        time.sleep(REBOOT)
        assert server.live_requests() == 3
        fleet.revive(1)
        assert json.load(unstreamed.getresponse())["choices"][0]["text"] == expected(SHORT)
    assert before.text() == expected(LONG)
    assert during.text() == expected(SHORT)
    assert server.get("/health").status == 200


def test_a_worker_that_never_returns_is_named_in_an_error(shoal, model, planned):
    fleet = fleet_of_two(shoal, model, half_of_the_model(planned), "-c", 1024, *SCALED_TIMEOUT)
    began = time.monotonic()
    assert f"waiting for worker {fleet.addresses[1]}" in kill_under(fleet, LONG).wait().error
    assert time.monotonic() - began >= TIMEOUT
    assert fleet.server.post("/v1/completions", SHORT).status == 503
    fleet.revive(1)
    wait_for(lambda: fleet.server.get("/health").status == 200, "it to heal")


def test_disks_that_hold_only_a_share_each_outlast_an_absence(shoal, model, expected, tmp_path):
    (tmp_path / "empty").mkdir()
    room = model[1].stat().st_size * 7 // 10

    def small_disk(index):
        cache = ("--cache-dir", tmp_path / f"cache-{index}", "--cache-size", room)
        return ("--model-dir", tmp_path / "empty", *cache)

    fleet = Fleet(shoal, 2, *model, "-c", 1024, "--split", "layers", worker_flags=small_disk)
    stream = kill_under(fleet, LONG)
    fleet.server.wait_for_log("does not fit on the workers' disks")
    time.sleep(10 if UNSCALED else 0)
    fleet.revive(1)
    assert stream.text() == expected(LONG)
    assert fleet.states() == ["ready", "ready"]
    assert f"lost worker {fleet.addresses[0]}" not in fleet.server.log


def test_a_plan_is_kept_when_a_newcomer_has_no_disk_for_its_share(shoal, model, expected, tmp_path):
    (tmp_path / "empty").mkdir()
    fleet = Fleet(shoal, 1, *model, "--split", "layers", "--cluster-listen", "127.0.0.1:0")
    door = fleet.server.wait_for_log(r"workers may join at (\S+)\n")[1]
    shoal.worker("--join", door, "--model-dir", tmp_path / "empty", "--cache-size", "100K")
    fleet.server.wait_for_log("keeping the plan, since the next cannot be delivered")
    assert Stream(fleet.server, SHORT).text() == expected(SHORT)
    assert fleet.server.cluster()["epoch"] == 1


@pytest.mark.parametrize("asked", [(), ("-c", 1024)], ids=["default", "-c"])
def test_an_answer_that_outgrows_the_survivor_waits_while_others_are_served(
    shoal, model, planned, expected, asked
):
    fleet = fleet_of_two(shoal, model, planned(512)["total"], *asked)
    server = fleet.server
    full = server.cluster()["context_tokens"]
    waiting = kill_under(fleet, LONG)
    assert Stream(server, SHORT).text() == expected(SHORT)
    wait_for(lambda: server.cluster()["running_requests"] == 0, "it to outgrow the context")
    cluster = server.cluster()
    assert (cluster["context_tokens"], cluster["waiting_requests"]) == (512, 1)
    assert f"512 tokens of context, of {full}" in cluster["detail"]
    assert "512 tokens of context" in shoal.run("status", "--url", server.url).stdout

    fleet.revive(1)
    assert waiting.text() == expected(LONG)
    assert server.cluster()["context_tokens"] == full


def test_an_answer_that_outgrows_the_survivor_for_good_is_an_error(shoal, model, planned):
    fleet = fleet_of_two(shoal, model, planned(512)["total"], *SCALED_TIMEOUT)
    stream = kill_under(fleet, LONG).wait()
    assert stream.finish_reason is None
    assert "needs more context" in stream.error and fleet.addresses[1] in stream.error
    refused = fleet.server.post("/v1/completions", {"prompt": [300] * 600})
    assert refused.json["error"]["code"] == "context_length_exceeded"


def test_a_worker_that_flaps_waits_longer_each_time_and_no_request_is_blamed(
    shoal, model, expected
):
    request = {"prompt": list(range(300, 900)) * 10, "max_tokens": 5, "temperature": 0}
    answer = expected(request)
    fleet = Fleet(shoal, 2, *model, "--split", "layers", *SCALED_BACKOFF)
    server = fleet.server
    # The first stage is slowed, so that the prompt outlasts all the faults.
    with throttled(fleet.workers[0], 0.01 if UNSCALED else 0.1):
        stream = Stream(server, request, patience=PATIENCE)
        for faults in range(1, 6):
            if faults <= 3:
                wait_for(lambda: fleet.states()[1] == "ready", "it to be used", PATIENCE)
                time.sleep(0.3)
            fleet.signal(1, signal.SIGKILL)
            wait_for(lambda: fleet.states()[1] == "lost", "its loss")
            fleet.revive(1)
            if faults >= 2:
                wait_for(lambda: fleet.states()[1] == "probation", "its probation")
        assert stream.finish_reason is None
    assert stream.text() == answer
    waits = [float(each) for each in re.findall(r"must stay up for (\S+) s", server.log)]
    assert waits == [BACKOFF, 2 * BACKOFF, 2 * BACKOFF, 2 * BACKOFF]


@pytest.mark.parametrize("split", ["layers", "experts", "tensor"])
def test_a_slow_worker_is_shown_and_planned_around_until_it_is_well(shoal, split):
    model = ("-m", model_path("small-moe"), "-c", 1024, *SIZES)
    fleet = Fleet(shoal, 2, *model, "--split", split, *SCALED_BACKOFF)
    server = fleet.server
    answer = Stream(server, LONG).text()
    with throttled(fleet.workers[1], 1 / 40):
        stream = Stream(server, LONG)
        wait_for(lambda: fleet.states()[1] == "slow", "it to show as slow")
        # The other splits add in another order than one worker does.
        assert stream.text() == answer or split != "layers"
        quick, slow = server.cluster()["workers"]
        assert (quick["end_layer"] - quick["first_layer"], slow["state"]) == (8, "slow")
        assert "times as long" in slow["detail"]
    wait_for(fleet.is_whole, "it to be used again", PATIENCE)


def test_a_twin_that_joins_a_busy_machine_does_not_take_over(shoal):
    model = ("-m", model_path("small-moe"), "-c", 1024, *SIZES)
    workers = [shoal.worker(), shoal.worker()]
    flags = ("--workers", ",".join(each.address for each in workers))
    # Stopped so often that every try of their measurement is spoiled.
    with throttled(workers[0], 0.2, period=0.002), throttled(workers[1], 0.2, period=0.002):
        server = shoal.serve(*model, *flags, "--cluster-listen", "127.0.0.1:0")
        wait_for(lambda: all(each["memory_bytes"] for each in server.cluster()["workers"]), "both")
    since = len(server.log)
    shoal.worker("--join", server.wait_for_log(r"workers may join at (\S+)\n")[1])
    verdict = r"(changing|keeping) the plan.*times as fast"
    wait_for(lambda: re.search(verdict, server.log[since:]), "a decision, with its reason")
    Stream(server, SHORT).text()
    wait_for(
        lambda: {each["state"] for each in server.cluster()["workers"]} <= {"ready", "spare"}, "it"
    )
    weights = [each["planned_bytes"]["weights"] for each in server.cluster()["workers"]]
    assert weights[2] <= 0.6 * sum(weights)
