"""HTTP itself: framing, and clients that are slow or leave."""

import json
from contextlib import closing

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.raw_http import (
    COMPLETIONS,
    ENDLESS,
    SCRIPT,
    SHORT,
    assert_answers,
    dial,
    paused,
    post_bytes,
    read_to_end,
)
from tests.models import scripted_model_path

CANCELLED = 'shoal_requests_total{outcome="cancelled"}'


@pytest.fixture(scope="module")
def worker(module_shoal):
    return module_shoal.worker()


@pytest.fixture(scope="module")
def server(module_shoal, worker):
    model = scripted_model_path(SCRIPT)
    return module_shoal.serve("-m", model, "--workers", worker.address, "-np", 2)


@pytest.mark.parametrize("path", ["/version", "/v1/moderations", "/healthz"])
def test_an_unknown_path_is_404(server, path):
    response = server.get(path)
    assert (response.status, response.json["error"]["type"]) == (404, "not_found_error")


def test_a_base_url_with_v1_too_many_gets_a_hint(server):
    assert "adds /v1 itself" in server.post("/v1/v1/messages", {}).json["error"]["message"]


def test_a_wrong_method_is_405(server):
    response = server.get(COMPLETIONS)
    assert (response.status, response.headers["allow"]) == (405, "POST")


def test_one_connection_serves_many_requests(server):
    with closing(server.connect()) as connection:
        connection.connect()
        link = connection.sock
        for method, path, body, ending in [
            ("POST", COMPLETIONS, json.dumps({**SHORT, "stream": True}), b"[DONE]\n\n"),
            ("HEAD", "/health", None, b""),
            ("POST", COMPLETIONS, iter([b'{"prompt":', b'"A", "max_tokens": 1}']), b"}"),
            ("GET", "/live/?probe=1", None, b'{"status":"ok"}'),
        ]:
            connection.request(method, path, body)
            response = connection.getresponse()
            assert response.status == 200
            assert response.read().endswith(ending)
        assert connection.sock is link


def test_pipelined_requests_are_answered_in_order(server):
    with dial(server) as link:
        link.sendall(post_bytes(SHORT) + b"GET /live HTTP/1.1\r\nConnection: close\r\n\r\n")
        answers = read_to_end(link)
    assert answers.index(b"Hello there.") < answers.index(b'{"status":"ok"}')


def test_a_stream_to_http_1_0_is_not_chunked(server):
    with dial(server) as link:
        link.sendall(post_bytes({**SHORT, "stream": True}, version="1.0"))
        body = read_to_end(link).partition(b"\r\n\r\n")[2]
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_a_large_body_as_curl_sends_it(server):
    body = json.dumps({**SHORT, "padding": "x" * 2_000_000}).encode()
    head = (
        f"POST {COMPLETIONS} HTTP/1.1\r\nExpect: 100-continue\r\nConnection: close\r\n"
        f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with dial(server) as link:
        link.sendall(head.encode())
        assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        link.sendall(body)
        assert b"Hello there." in read_to_end(link)


@pytest.mark.parametrize("letter", ["a", "\n"])
def test_a_megabyte_of_one_letter(server, letter):
    response = server.post(COMPLETIONS, {"prompt": letter * 1_000_000})
    assert "too long: 500000 tokens" in response.json["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_clients_that_leave_are_cancelled_whether_running_or_queued(server, worker, stream):
    before = server.metrics()[CANCELLED]
    with paused(worker):
        links = [dial(server) for _ in range(3)]
        for link in links:
            link.sendall(post_bytes({**ENDLESS, "stream": stream}))
        wait_for(lambda: server.live_requests() == 3, "the requests to arrive")
        staying = server.connect()
        staying.request("POST", COMPLETIONS, json.dumps(SHORT))
        for link in links:
            link.close()
        wait_for(lambda: server.metrics()[CANCELLED] == before + 3, "the cancellations")
    with closing(staying):
        assert b"Hello there." in staying.getresponse().read()
    wait_for(lambda: server.live_requests() == 0, "the cluster to go idle")


def test_a_silent_stream_is_kept_alive_with_empty_deltas(server, worker):
    messages = [{"role": "user", "content": "Hi"}]
    with paused(worker):
        chunks = server.client.chat.completions.create(model="any", messages=messages, stream=True)
        assert next(chunks).choices[0].delta.role == "assistant"
        assert next(chunks).choices[0].delta.to_dict() == {}
    assert list(chunks)[-1].choices[0].finish_reason == "stop"


def test_a_client_that_does_not_read_holds_up_nobody(server):
    finished = 'shoal_requests_total{outcome="length"}'
    before = server.metrics()[finished]
    # Some 9 MB of events, which is more than the sockets' buffers hold.
    body = {**ENDLESS, "stream": True, "logprobs": 100, "max_tokens": 1000}
    with closing(server.connect()) as slow:
        slow.request("POST", COMPLETIONS, json.dumps(body))
        wait_for(lambda: server.metrics()[finished] > before, "its generation to end")
        assert_answers(server)
        assert slow.getresponse().read().count(b'"text_offset"') == 1000
