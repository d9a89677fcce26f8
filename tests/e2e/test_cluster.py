"""Clusters of real processes. tests/coordinator/cluster holds the finer cases."""

import signal
import time
from pathlib import Path

import pytest

from tests.models import model_path

from .harness import is_running, wait_for

EXACT = ("-c", 4096, "-np", 2, "--cache-type-k", "f32", "--cache-type-v", "f32")
PLAIN = ("--spec-type", "none")  # drafts add to the picks, and to the memory that is planned
REQUEST = {"prompt": list(range(300, 350)), "seed": 3, "logprobs": 3, "ignore_eos": True}
LONG = 1500
BEATING = ("--heartbeat-timeout", 5)  # the default, which the harness lengthens


@pytest.fixture(scope="module")
def model():
    return model_path("tiny-qwen35moe")


@pytest.fixture(scope="module")
def alone(module_shoal, model):
    """One worker, inside the server. With no snapshots, it plans only the memory that it needs."""
    return module_shoal.serve("-m", model, *EXACT, *PLAIN, "-ctxcp", 0)


def answer(server, tokens=8):
    response = server.post("/v1/completions", {**REQUEST, "max_tokens": tokens})
    assert response.status == 200, response.text
    return response.json["choices"][0]


def stream(server):
    """The pieces of a long answer, as they come."""
    chunks = server.client.completions.create(
        model="any", prompt="", stream=True, extra_body={**REQUEST, "max_tokens": LONG}
    )
    return (chunk.choices[0].text for chunk in chunks if chunk.choices and chunk.choices[0].text)


def states(server):
    return [worker["state"] for worker in server.cluster()["workers"]]


def addresses(*workers):
    return ",".join(worker.address for worker in workers)


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def assert_idle(pids):
    time.sleep(0.3)
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(1)
    assert min(before) > 0
    for pid, start in zip(pids, before, strict=True):
        assert cpu_seconds(pid) - start < 0.01


def test_local_workers_answer_as_one_does_then_rest_and_die_with_their_parent(shoal, model, alone):
    server = shoal.serve("-m", model, *EXACT, *BEATING, "--local-workers", 3, "--split", "layers")
    assert answer(server) == answer(alone)
    children = server.children()
    assert len(children) == 3

    assert_idle(children)

    server.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, children)), "the workers to end")


def test_an_expert_split_agrees_and_shows_each_hosts_load(shoal, model, alone):
    flags = ("--local-workers", 2, "--split", "experts")
    server = shoal.serve("-m", model, *EXACT, *PLAIN, *BEATING, *flags)
    actual, expected = answer(server), answer(alone)
    assert actual["text"] == expected["text"]
    assert actual["logprobs"]["token_logprobs"] == pytest.approx(
        expected["logprobs"]["token_logprobs"], abs=0.001
    )

    def picks():
        metrics = server.metrics()
        return [metrics[name] for name in metrics if name.startswith("shoal_worker_expert_picks")]

    # 50 tokens of prompt and 7 of answer each pick 4 experts in 7 layers; in the last, only the 8
    # that yield logits do.
    wait_for(lambda: sum(picks()) == (57 * 7 + 8) * 4, "the counts")
    assert len(picks()) == 2
    assert min(picks()) > 0
    assert_idle(server.children())


def test_two_workers_serve_what_neither_can_hold(shoal, model, alone):
    planned = alone.cluster()["workers"][0]["planned_bytes"]
    memory = planned["scratch"] + (planned["total"] - planned["scratch"]) * 6 // 10
    first, second = shoal.worker("--memory", memory), shoal.worker("--memory", memory)

    refused = shoal.run("serve", "--port", 0, "-m", model, *EXACT, "--workers", first.address)
    assert refused.returncode != 0
    assert "does not fit" in refused.stderr
    assert "loaded" not in first.log

    server = shoal.serve("-m", model, *EXACT, "--workers", addresses(first, second))
    assert states(server) == ["ready", "ready"]
    assert answer(server)["text"] == answer(alone)["text"]


def test_a_stream_outlives_a_join_and_a_kill(shoal, model, alone):
    first = shoal.worker()
    name = first.address.replace("127.0.0.1", "localhost")
    server = shoal.serve(
        *("-m", model, *EXACT, "--split", "layers"),
        *("--workers", name, "--cluster-listen", "127.0.0.1:0"),
    )
    door = server.wait_for_log(r"workers may join at (\S+)\n")[1]
    pieces = stream(server)
    text = next(pieces)

    # Or the stream might end while the newcomer starts.
    first.popen.send_signal(signal.SIGSTOP)
    shoal.worker("--join", door)
    wait_for(lambda: states(server) == ["ready", "spare"], "the newcomer")
    first.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: states(server) == ["ready", "ready"], "the join")
    cluster = server.cluster()
    assert cluster["running_requests"] + cluster["waiting_requests"] == 1
    first.stop(signal.SIGKILL)

    assert text + "".join(pieces) == answer(alone, LONG)["text"]
    assert states(server) == ["lost", "ready"]


def test_weights_travel_once_and_workers_outlive_a_killed_coordinator(
    shoal, model, alone, tmp_path
):
    (empty := tmp_path / "empty").mkdir()
    workers = [shoal.worker("--model-dir", empty, "--cache-dir", tmp_path / name) for name in "ab"]
    received = []
    for _ in range(2):
        server = shoal.serve(
            "-m", model, *EXACT, "--split", "layers", "--workers", addresses(*workers)
        )
        assert answer(server) == answer(alone)
        received.append([each["received_weight_bytes"] for each in server.cluster()["workers"]])
        server.stop(signal.SIGKILL)
    assert all(0 < count < 0.7 * model.stat().st_size for count in received[0])
    assert received[1] == [0, 0]


def test_a_worker_refuses_plain_text_off_loopback(shoal):
    result = shoal.run("worker", "--listen", "0.0.0.0:0")
    assert result.returncode != 0
    assert "--insecure" in result.stderr
