"""HTTP itself: framing, limits, access, and clients that are slow or leave."""

import json
import signal
import socket
from contextlib import closing, contextmanager

import openai
import pytest

from tests.models import scripted_model_path

from .harness import PATIENCE, wait_for

SCRIPT = ["Hello", " there."]
COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "\n", "temperature": 0}
ENDLESS = {"prompt": "\n", "ignore_eos": True}
CANCELLED = 'shoal_requests_total{outcome="cancelled"}'


@pytest.fixture(scope="module")
def worker(module_shoal):
    return module_shoal.worker()


@pytest.fixture(scope="module")
def server(module_shoal, worker):
    model = scripted_model_path(SCRIPT)
    return module_shoal.serve("-m", model, "--workers", worker.address, "-np", 2)


@contextmanager
def paused(process):
    process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


def dial(server):
    return socket.create_connection(("127.0.0.1", server.port), PATIENCE)


def post_bytes(body, version="1.1"):
    text = json.dumps(body)
    return (
        f"POST {COMPLETIONS} HTTP/{version}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
    )


def read_to_end(link):
    with link.makefile("rb") as stream:
        return stream.read()


def assert_answers(server):
    assert server.post(COMPLETIONS, SHORT).json["choices"][0]["text"] == "Hello there."


@pytest.mark.parametrize("path", ["/", "/api/tags", "/v1/embeddings", "/healthz"])
def test_an_unknown_path_is_404(server, path):
    response = server.get(path)
    assert (response.status, response.json["error"]["type"]) == (404, "not_found_error")


def test_a_base_url_without_v1_gets_a_hint(server):
    assert "ends in /v1" in server.post("/chat/completions", {}).json["error"]["message"]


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


def test_limits_and_malformed_requests(server):
    response = server.post(COMPLETIONS, b" " * (33 << 20))
    assert response.status == 413
    assert "32 MiB" in response.json["error"]["message"]
    assert server.get("/live", {"Cookie": "x" * 70_000}).status == 431
    with dial(server) as link:
        link.sendall(b"\x16\x03\x01 a TLS greeting\r\n\r\n")
        assert read_to_end(link).startswith(b"HTTP/1.1 400")
    assert_answers(server)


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


def test_keys_and_origins(shoal):
    model = scripted_model_path(SCRIPT)
    server = shoal.serve("-m", model, "--api-key", "red,green", "--cors-origins", "https://a.test")
    for path in ["/v1/models", "/cluster", "/metrics"]:
        for wrong in ["", "Bearer ", "Bearer re", "Bearer redred", "red"]:
            assert server.get(path, {"Authorization": wrong}).status == 401
        assert server.get(path, {"Authorization": "bearer red"}).status == 200
        assert server.get(path, {"X-Api-Key": "green"}).status == 200
    assert server.get("/health").status == server.get("/live").status == 200
    with pytest.raises(openai.AuthenticationError):
        server.client.completions.create(model="any", prompt="\n")
    assert "--api-key" in shoal.run("status", "--url", server.url).stderr
    assert shoal.run("status", "--url", server.url, "--api-key", "green").returncode == 0
    assert "green" not in server.log

    asked = "authorization,x-stainless-os"
    for origin in ["https://a.test", "http://localhost:5173"]:
        headers = {"Origin": origin, "Access-Control-Request-Headers": asked}
        response = server.request("OPTIONS", COMPLETIONS, None, headers)
        assert response.status == 204
        assert response.headers["access-control-allow-origin"] == origin
        assert response.headers["access-control-allow-headers"] == asked
    for origin in ["https://b.test", "http://localhost.b.test", "null"]:
        assert server.post(COMPLETIONS, SHORT, {"Origin": origin, "X-Api-Key": "red"}).status == 403
