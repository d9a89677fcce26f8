"""The life of `shoal serve`: starting, reporting and stopping."""

import json
import re
import signal
import socket
import subprocess
from contextlib import closing

import openai
import pytest

from tests.e2e.harness import is_running, wait_for
from tests.e2e.real_models import SMOLLM2, pull_or_skip
from tests.models import model_path

MODEL = "tiny-qwen35moe"


def endless_stream(server):
    fields = {"ignore_eos": True}
    chunks = server.client.completions.create(model="", prompt="A", stream=True, extra_body=fields)
    next(chunks)
    return chunks


def test_a_real_model_on_two_workers_knows_the_capital_of_france(shoal):
    pull_or_skip(shoal, SMOLLM2)
    server = shoal.serve("-hf", SMOLLM2, "--local-workers", 2, "--split", "layers")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    chunks = server.client.chat.completions.create(
        model=SMOLLM2, messages=question, temperature=0, max_tokens=16, stream=True
    )
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert "Paris" in "".join(pieces)
    assert len(server.children()) == 2
    wait_for(
        lambda: all(w["steps"] > 0 for w in server.cluster()["workers"]), "both to have worked"
    )


def test_it_listens_at_once_and_is_healthy_when_ready(shoal):
    worker = shoal.worker()
    worker.popen.send_signal(signal.SIGSTOP)
    server = shoal.serve("-m", model_path(MODEL), "--workers", worker.address, ready=False)
    assert server.get("/live").status == 200
    wait_for(lambda: worker.address in server.get("/health").text, "/health to name the worker")
    assert server.get("/health").status == 503
    assert server.metrics()["shoal_ready"] == 0
    assert server.post("/v1/completions", {"prompt": "A"}).status == 503
    assert "is not ready" in shoal.run("status", "--url", server.url).stdout

    worker.popen.send_signal(signal.SIGCONT)
    line = server.wait_for_log(r"(?m)^  (curl .*)\n")[1]
    assert server.get("/health").status == 200
    printed = subprocess.run(line, shell=True, capture_output=True, check=True).stdout
    assert json.loads(printed)["object"] == "chat.completion"


def test_status_and_metrics_show_each_worker(shoal):
    flags = ("--local-workers", 2, "--split", "layers", "--spec-type", "none")
    server = shoal.serve("-m", model_path(MODEL), *flags)
    assert server.metrics()["shoal_generated_tokens_total"] == 0
    server.client.completions.create(model="any", prompt="ABC", max_tokens=1)

    first, second = json.loads(shoal.run("status", "--url", server.url, "--json").stdout)["workers"]
    assert (first["first_layer"], second["end_layer"]) == (0, 8)
    assert first["end_layer"] == second["first_layer"]
    table = shoal.run("status", "--url", f"{server.url}/v1/").stdout
    for worker in first, second:
        address, begin, end = worker["address"], worker["first_layer"], worker["end_layer"]
        assert re.search(rf"{address} +ready .* {begin}-{end - 1} +{13 * (end - begin)} ", table)

        def metric(name, labels="", address=address):
            return server.metrics()[f'shoal_worker_{name}{{{labels}worker="{address}"}}']

        assert metric("state", 'state="ready",') == 1
        assert metric("state", 'state="lost",') == 0
        # The last layer routes only the token that yields logits.
        picks = 4 * (3 * (end - begin) - (2 if end == 8 else 0))
        wait_for(lambda picks=picks: metric("expert_picks_total") >= picks, "the worker's report")
        assert metric("expert_picks_total") == picks
        assert metric("busy_seconds_total") > 0


def test_status_says_when_nothing_answers(shoal):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = shoal.run("status", "--url", f"127.0.0.1:{unused.getsockname()[1]}")
    assert result.returncode == 1 and "is `shoal serve` running" in result.stderr


def test_a_port_in_use_is_an_error(shoal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = shoal.run("serve", "-m", model_path(MODEL), "--port", taken.getsockname()[1])
    assert result.returncode == 1 and "Address already in use" in result.stderr


def test_a_model_that_cannot_fit_ends_the_server(shoal):
    server = shoal.serve("-m", model_path(MODEL), "--memory", "1M", ready=False)
    assert server.popen.wait(60) == 1
    assert re.search(r"(?m)^shoal: .*fit", server.log)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_local_workers_end_with_their_parent(shoal, how):
    server = shoal.serve("-m", model_path(MODEL), "--local-workers", 2)
    children = server.children()
    assert len(children) == 2
    assert server.stop(how) == (-how if how == signal.SIGKILL else 0)
    wait_for(lambda: not any(map(is_running, children)), "the workers to end")


def test_stopping_tells_open_streams_why(shoal):
    server = shoal.serve("-m", model_path(MODEL))
    chunks = endless_stream(server)
    assert server.stop() == 0
    with pytest.raises(openai.APIError, match="the server is stopping"):
        list(chunks)


def test_losing_the_only_worker_fails_open_replies_and_names_it(shoal):
    worker = shoal.worker()
    flags = ("--workers", worker.address, "-np", 2, "--recovery-timeout", 1)
    server = shoal.serve("-m", model_path(MODEL), *flags)
    chunks = endless_stream(server)
    worker.popen.send_signal(signal.SIGSTOP)  # or a reply might fill the context and end
    with closing(server.connect()) as whole:
        whole.request("POST", "/v1/completions", json.dumps({"prompt": "A", "ignore_eos": True}))
        wait_for(lambda: server.live_requests() == 2, "both requests to arrive")
        worker.stop(signal.SIGKILL)
        with pytest.raises(openai.APIError, match=worker.address):
            list(chunks)
        response = whole.getresponse()
        assert (response.status, json.load(response)["error"]["code"]) == (500, "generation_failed")
    assert (server.get("/health").status, server.get("/live").status) == (503, 200)
    assert server.metrics()['shoal_requests_total{outcome="failed"}'] == 2


def test_it_stops_while_still_waiting_for_workers(shoal):
    server = shoal.serve("-m", model_path(MODEL), "--cluster-listen", "127.0.0.1:0", ready=False)
    wait_for(lambda: server.cluster()["model"], "the cluster to start")
    assert server.stop() == 0


def test_a_worker_stops_cleanly(shoal):
    assert shoal.worker().stop() == 0
