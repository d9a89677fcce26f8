"""Each limit in docs/security.md: what is within it is served, and what is past it is refused."""

import http.client
import json
import select
from contextlib import ExitStack, closing

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.raw_http import (
    COMPLETIONS,
    ENDLESS,
    SCRIPT,
    SHORT,
    assert_answers,
    dial,
    head_bytes,
    paused,
    post_bytes,
    read_to_end,
)
from tests.models import scripted_model_path

# Some 9 MB of events, which is more than the sockets' buffers hold.
WORDY = {**ENDLESS, "stream": True, "logprobs": 100, "max_tokens": 1000}


@pytest.fixture(scope="module")
def model():
    return scripted_model_path(SCRIPT)


@pytest.fixture(scope="module")
def server(module_shoal, model):
    return module_shoal.serve("-m", model)


@pytest.fixture(scope="module")
def impatient(module_shoal, model):
    return module_shoal.serve("-m", model, "--timeout", 1)


def response_on(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response


def trickle(link, piece):
    """Sends it again and again, never pausing for as long as the timeout. Returns the answer."""
    for _ in range(300):
        if select.select([link], [], [], 0.1)[0]:
            return read_to_end(link)
        link.sendall(piece)
    raise AssertionError("the server never lost patience")


def invited(server, links, length):
    """A connection on which the server waits for a body."""
    link = links.enter_context(dial(server))
    link.sendall(head_bytes(length, "Expect: 100-continue"))
    assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return link


def test_limits_and_malformed_requests(server):
    response = server.post(COMPLETIONS, b" " * (33 << 20))
    assert response.status == 413
    assert "32 MiB" in response.json["error"]["message"]
    assert server.get("/live", {"Cookie": "x" * 70_000}).status == 431
    with dial(server) as link:
        link.sendall(b"\x16\x03\x01 a TLS greeting\r\n\r\n")
        assert read_to_end(link).startswith(b"HTTP/1.1 400")
    assert_answers(server)


@pytest.mark.parametrize(
    ("start", "piece", "statuses"),
    [
        ("", b"Cookie: %s\r\n" % (b"x" * 9000), [431]),
        # A recent Boost has a lower limit of its own for this, and calls what is past it malformed.
        ("Transfer-Encoding: chunked\r\n\r\n1;", b"x" * 9000, [400, 431]),
        ("Transfer-Encoding: chunked\r\n\r\n", b"1000000\r\n%s\r\n" % (b" " * (1 << 24)), [413]),
    ],
    ids=["headers", "chunk extension", "chunks"],
)
def test_limits_hold_for_what_comes_in_pieces(server, start, piece, statuses):
    with dial(server) as link:
        link.sendall(f"POST {COMPLETIONS} HTTP/1.1\r\n{start}".encode())
        assert int(trickle(link, piece).split()[1]) in statuses


def test_the_shape_of_json(server):
    def answer_to(padding):
        return server.post(COMPLETIONS, b'{"prompt": "\\n", "max_tokens": 1, "x": %s}' % padding)

    def keys(count):
        return json.dumps(dict.fromkeys(range(count))).encode()

    for within, past, cause in [
        (b"[" * 127 + b"]" * 127, b"[" * 128 + b"]" * 128, "deeper than 128"),
        (keys(4096), keys(4097), "more than 4096 keys"),
        (b"[%s0]" % (b"0," * 300_000), b"[%s0]" % (b"0," * 2_000_000), "2000000 values"),
    ]:
        assert answer_to(within).status == 200
        assert cause in answer_to(past).json["error"]["message"]


def test_a_templates_steps_and_output(shoal, model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for _ in range(turns or 0) %}{% for _ in range(turns) %}{% endfor %}{% endfor %}"
        "{{ 'x' * (letters or 0) }}{{ messages[0].content }}"
    )
    server = shoal.serve("-m", model, "--chat-template-file", template)

    def answer_to(**variables):
        body = {"messages": [{"role": "user", "content": "\n"}], "max_tokens": 1}
        return server.post("/v1/chat/completions", {**body, "chat_template_kwargs": variables})

    assert answer_to(turns=100, letters=10).status == 200
    for response in [answer_to(turns=50_000), answer_to(letters=1 << 30)]:
        assert response.status == 400
        assert "too much work" in response.json["error"]["message"]


def test_a_full_queue_is_429(shoal, model):
    worker = shoal.worker()
    server = shoal.serve("-m", model, "--workers", worker.address, "-np", 2, "--max-queue", 3)
    with ExitStack() as stack:
        links = [stack.enter_context(dial(server)) for _ in range(8)]
        with paused(worker):
            for link in links:
                link.sendall(post_bytes({**SHORT, "stream": True}))
            responses = sorted(map(response_on, links), key=lambda response: response.status)
            assert [response.status for response in responses] == [200] * 5 + [429] * 3
            assert responses[-1].headers["retry-after"] == "1"
            assert json.load(responses[-1])["error"]["code"] == "queue_full"
        assert all(b" there." in response.read() for response in responses[:5])
    assert_answers(server)
    assert server.metrics()['shoal_refused_requests_total{status="429"}'] == 3


def test_probes_get_through_when_every_connection_is_taken(shoal, model):
    server = shoal.serve("-m", model, "--max-connections", 2)
    body = json.dumps(SHORT).encode()
    with ExitStack() as links:
        busy = [invited(server, links, len(body)) for _ in range(2)]
        silent = [links.enter_context(dial(server)) for _ in range(100)]
        assert server.get("/health").status == server.get("/metrics").status == 200
        refused = server.post(COMPLETIONS, SHORT)
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        assert "--max-connections" in refused.json["error"]["message"]
        assert silent[0].recv(1) == b""
        for link in busy:
            link.sendall(body)
            assert b"Hello there." in response_on(link).read()
        assert_answers(server)


def test_connections_stay_within_the_descriptor_limit(shoal, model):
    server = shoal.serve("-m", model, prefix=["prlimit", "--nofile=100:200"])
    assert "at most 86 connections" in server.log
    with ExitStack() as links:
        for _ in range(300):
            links.enter_context(dial(server))
        assert_answers(server)


def test_bodies_share_a_budget(shoal, model):
    server = shoal.serve("-m", model, "--http-memory", "2M")
    large = {**SHORT, "padding": "x" * 1_500_000}
    body = json.dumps(large).encode()
    with ExitStack() as links:
        holder = invited(server, links, len(body))
        assert server.post(COMPLETIONS, large).status == 200  # a promise holds nothing
        rival = invited(server, links, len(body))
        for link in (holder, rival):
            link.sendall(body[:-1])
        loser = wait_for(lambda: select.select([holder, rival], [], [], 0)[0], "a refusal")[0]
        refusal = response_on(loser)
        assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
        assert_answers(server)
        winner = rival if loser is holder else holder
        winner.sendall(body[-1:])
        assert response_on(winner).status == 200
    assert "2 MiB" in server.post(COMPLETIONS, b" " * (3 << 20)).json["error"]["message"]


def test_unread_replies_share_a_budget(shoal, model):
    server = shoal.serve("-m", model, "--http-memory", "1M", "-np", 2)
    with closing(server.connect()) as first, closing(server.connect()) as second:
        for connection in (first, second):
            connection.request("POST", COMPLETIONS, json.dumps(WORDY))
        server.wait_for_log("dropping a client")
        assert_answers(server)
        endings = [read_to_last_chunk(connection.sock) for connection in (first, second)]
    assert sorted(endings) == [False, True]


def read_to_last_chunk(link):
    """False if the connection ends first."""
    tail = b""
    while not tail.endswith(b"\r\n0\r\n\r\n") and (more := link.recv(1 << 20)):
        tail = tail[-10:] + more
    return tail.endswith(b"\r\n0\r\n\r\n")


def test_an_idle_connection_is_closed(impatient):
    with dial(impatient) as link:
        assert read_to_end(link) == b""


@pytest.mark.parametrize(
    "start", [b"GET /live HTTP/1.1\r\nCookie: ", head_bytes(5000)], ids=["head", "body"]
)
def test_a_trickle_is_408(impatient, start):
    with dial(impatient) as link:
        link.sendall(start)
        assert trickle(link, b"x").startswith(b"HTTP/1.1 408")


def test_a_client_that_stops_reading_is_dropped(impatient):
    def was_reset():
        try:
            return not link.send(b" ")
        except ConnectionError:
            return True

    with dial(impatient) as link:
        link.sendall(post_bytes(WORDY))
        link.recv(1)
        wait_for(was_reset, "the server to hang up")
    assert_answers(impatient)


def test_a_slow_answer_is_not_the_clients_fault(shoal, model):
    worker = shoal.worker()
    server = shoal.serve("-m", model, "--workers", worker.address, "--timeout", 1)
    with dial(server) as link:
        with paused(worker):
            link.sendall(post_bytes(SHORT))
            with dial(server) as idle:
                assert read_to_end(idle) == b""
        assert b"Hello there." in response_on(link).read()
