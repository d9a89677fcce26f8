"""What clients see of a wait for a worker: they are let in, kept alive, and answered."""

import json
import signal
from contextlib import ExitStack, closing

import pytest

from tests.models import scripted_model_path

from .harness import wait_for
from .raw_http import COMPLETIONS, ENDLESS, SCRIPT, SHORT

CONTEXT = 4096
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
# Each API's request, and what its keep-alive holds.
APIS = {
    COMPLETIONS: (SHORT, b'"text":""'),
    "/v1/chat/completions": (CHAT, b'"delta":{}'),
    "/v1/responses": ({"input": "Hi", "temperature": 0}, b'"keepalive"'),
    "/v1/messages": (CHAT, b'"ping"'),
    "/completion": (SHORT, b'"content":""'),
}


def serve_from_one_worker(shoal, *flags):
    """No timeout of the gateway's is as long as a keep-alive's interval."""
    worker = shoal.worker()
    model = scripted_model_path(SCRIPT)
    flags = ("-m", model, "--workers", worker.address, "-c", CONTEXT, "--timeout", 1, *flags)
    return shoal.serve(*flags, "--grace-period", 0, "--grace-per-gb", 0), worker


def lose(server, worker):
    worker.stop(signal.SIGKILL)
    wait_for(lambda: server.get("/health").status == 503, "the loss to be noticed")


def send(server, links, path, body):
    connection = links.enter_context(closing(server.connect()))
    connection.request("POST", path, json.dumps(body))
    return connection


def read_past(stream, text):
    while text not in (line := stream.readline()):
        assert line, f"the stream ended without {text}"


def test_every_api_waits_through_a_reboot(shoal):
    server, worker = serve_from_one_worker(shoal)
    with ExitStack() as links:
        begun = send(server, links, COMPLETIONS, {**ENDLESS, "stream": True}).getresponse()
        read_past(begun, b"Hello")
        lose(server, worker)

        assert server.get("/ready").status == 200
        assert (server.cluster()["ready"], server.cluster()["accepting"]) == (False, True)
        assert server.metrics()["shoal_accepting"] == 1
        assert "requests wait" in shoal.run("status", "--url", server.url).stdout
        assert server.get("/v1/models").json["data"][0]["context_length"] == CONTEXT
        assert server.get("/props").json["default_generation_settings"]["n_ctx"] == CONTEXT
        assert server.post("/tokenize", {"content": "Hi"}).json["tokens"]
        too_long = server.post(COMPLETIONS, {"prompt": [5] * CONTEXT})
        assert too_long.json["error"]["code"] == "context_length_exceeded"

        chat = shoal.start("chat", "--url", server.url, "-p", "Hi")
        wholes = [send(server, links, path, body) for path, (body, _) in APIS.items()]
        streams = [
            (send(server, links, path, {**body, "stream": True}).getresponse(), keep_alive)
            for path, (body, keep_alive) in APIS.items()
        ]
        for stream, keep_alive in [*streams, (begun, APIS[COMPLETIONS][1])]:
            read_past(stream, keep_alive)

        shoal.worker("--listen", worker.address)
        for stream, _ in streams:
            assert b" there." in stream.read()
        for whole in wholes:
            response = whole.getresponse()
            assert (response.status, b"Hello there." in response.read()) == (200, True)
        assert begun.read().endswith(b"data: [DONE]\n\n")
        chat.wait_for_log("Hello there.")


@pytest.mark.parametrize("path", [COMPLETIONS, "/v1/messages"])
def test_a_wait_in_vain_ends_with_its_true_status(shoal, path):
    server, worker = serve_from_one_worker(shoal, "--recovery-timeout", 4)
    lose(server, worker)
    response = server.post(path, APIS[path][0])
    assert (response.status, worker.address in response.json["error"]["message"]) == (500, True)
    wait_for(lambda: server.get("/ready").status == 503, "/ready to turn")
    assert server.post(path, APIS[path][0]).status == 503


def test_a_draining_server_accepts_nothing(shoal):
    server, worker = serve_from_one_worker(shoal, "--drain-timeout", 60)
    assert server.get("/ready").status == 200
    with ExitStack() as links:
        worker.popen.send_signal(signal.SIGSTOP)
        send(server, links, COMPLETIONS, {**SHORT, "stream": True}).getresponse()
        server.popen.send_signal(signal.SIGTERM)
        wait_for(lambda: server.get("/ready").status == 503, "/ready to turn")
        assert server.post(COMPLETIONS, SHORT).status == 503
        assert not server.cluster()["accepting"]
