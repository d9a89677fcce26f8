"""Who may use the gateway: keys, origins and HTTPS; and what never reaches its log."""

import http.client
import json
import socket
import ssl
from contextlib import closing

import openai
import pytest

from tests.e2e.certificates import SERVER, authority, mount, node
from tests.e2e.harness import PATIENCE, wait_for
from tests.e2e.raw_http import (
    COMPLETIONS,
    ENDLESS,
    SCRIPT,
    SHORT,
    dial,
    head_bytes,
    paused,
    post_bytes,
    read_to_end,
)
from tests.models import scripted_model_path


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


def test_a_key_file_and_a_client_with_no_key(shoal, tmp_path):
    keys = tmp_path / "keys"
    keys.write_bytes(b"\xef\xbb\xbfred\r\n\n# retired\n  a,b  \n")
    flags = ("-m", scripted_model_path(SCRIPT), "--api-key-file", keys)
    server = shoal.serve(*flags, "--api-key", "blue")
    for key, status in {"red": 200, "a,b": 200, "blue": 200, "a": 401, "# retired": 401}.items():
        assert server.post(COMPLETIONS, SHORT, {"X-Api-Key": key}).status == status
    assert shoal.run("status", "--url", server.url, "--api-key-file", keys).returncode == 0

    # The refusal comes though the body never does, and it is not invited.
    with dial(server) as link:
        link.sendall(head_bytes(1000, "Expect: 100-continue"))
        assert read_to_end(link).startswith(b"HTTP/1.1 401")
    # A client that sends all of its body first still hears it.
    assert server.post(COMPLETIONS, b" " * (8 << 20)).status == 401
    # And a body is never taken for the next request.
    with dial(server) as link:
        inner = b"GET /live HTTP/1.1\r\n\r\n"
        link.sendall(head_bytes(len(inner)) + inner)
        assert read_to_end(link).count(b"HTTP/1.1") == 1

    keys.write_text("# none yet\n")
    assert "holds no key" in shoal.run("serve", *flags).stderr
    assert "is empty" in shoal.run("serve", "--api-key-file", "").stderr


def test_a_page_cannot_rebind_its_name_to_loopback(shoal):
    server = shoal.serve("-m", scripted_model_path(SCRIPT), "--cors-origins", "https://llm.test/")
    for host in ["localhost:80", "[::1]:80", "10.1.2.3", "box", "host.docker.internal", "LLM.test"]:
        assert server.get("/cluster", {"Host": host}).status == 200
    for host in ["page.test:8080", "localhost.page.test", "127.0.0.1.page.test"]:
        assert server.get("/cluster", {"Host": host}).json["error"]["code"] == "host_not_allowed"
        assert server.post(COMPLETIONS, SHORT, {"Host": host}).status == 403
        assert server.get("/health", {"Host": host}).status == 200


@pytest.mark.parametrize("key", [None, "red"])
def test_the_gateways_own_page_may_call_from_another_machine(shoal, key):
    server = shoal.serve("-m", scripted_model_path(SCRIPT), *(["--api-key", key] if key else []))

    def refusal(origin, host):
        headers = {"Origin": f"http://{origin}", "Host": host, "X-Api-Key": "red"}
        response = server.post(COMPLETIONS, SHORT, headers)
        return None if response.status == 200 else response.json["error"]["code"]

    assert refusal("box:81", "box:81") is None
    assert refusal("box:82", "box:81") == "origin_not_allowed"
    # On loopback the Host would be refused too, but elsewhere only the origin stands in the way.
    assert refusal("llm.test", "llm.test") == (None if key else "origin_not_allowed")


@pytest.mark.parametrize(("flags", "warns"), [((), True), (("--api-key", "red"), False)])
def test_an_open_gateway_is_warned_of(shoal, flags, warns):
    # With no model, it ends as soon as it has listened.
    log = shoal.run("serve", "--host", "0.0.0.0", "--port", 0, *flags).stderr
    assert "listening on" in log
    assert ("anyone who can reach" in log) == warns


def test_https(shoal, tmp_path):
    ca = authority()
    first, second = (node(authority("Between", ca), "127.0.0.1", usages=[SERVER]) for _ in "12")
    folder = mount(tmp_path / "https", first.files())
    files = ("--ssl-cert-file", folder / "tls.crt", "--ssl-key-file", folder / "tls.key")
    worker = shoal.worker()
    flags = ("-m", scripted_model_path(SCRIPT), "--workers", worker.address, *files)
    server = shoal.serve(*flags)
    trust = ssl.create_default_context(cafile=folder / "ca.crt")
    url = f"https://127.0.0.1:{server.port}"
    assert f"curl {url}/v1" in server.log

    def connect():
        return closing(
            http.client.HTTPSConnection("127.0.0.1", server.port, timeout=PATIENCE, context=trust)
        )

    def secure_link():
        return trust.wrap_socket(
            dial(server), server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )

    def metrics():
        with connect() as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def serial_shown():
        with secure_link() as link:
            return int(link.getpeercert()["serialNumber"], 16)

    with connect() as connection:
        for body in [{**SHORT, "stream": True}, {**SHORT, "padding": "x" * 2_000_000}]:
            connection.request("POST", COMPLETIONS, json.dumps(body))
            assert b" there." in connection.getresponse().read()
        connection.request("POST", COMPLETIONS, b" " * (33 << 20))
        assert connection.getresponse().status == 413
    with secure_link() as link:
        link.sendall(post_bytes({**SHORT, "stream": True}, version="1.0"))
        assert read_to_end(link).endswith(b"[DONE]\n\n")
    with paused(worker), secure_link() as link:
        link.sendall(post_bytes({**ENDLESS, "stream": True}))
        link.recv(1)
        link.shutdown(socket.SHUT_RDWR)
        wait_for(lambda: 'outcome="cancelled"} 1' in metrics(), "the cancellation")

    plain = server.get("/live")
    assert (plain.status, "https://" in plain.text) == (400, True)
    assert "needs https://" in shoal.run("status", "--url", server.url).stderr
    assert "--ssl-ca-file" in shoal.run("status", "--url", url).stderr
    assert (
        "is ready" in shoal.run("status", "--url", url, "--ssl-ca-file", folder / "ca.crt").stdout
    )

    mount(folder, {**first.files(), "tls.crt": second.pem})
    assert serial_shown() == first.certificate.serial_number
    assert "keeps its old certificate" in server.log
    assert "is not the key of" in shoal.run("serve", "--port", 0, *flags).stderr
    assert "needs both" in shoal.run("serve", *files[:2]).stderr
    mount(folder, second.files())
    assert serial_shown() == second.certificate.serial_number


def test_prompts_and_keys_reach_neither_logs_nor_metrics(shoal, tmp_path):
    secret = "hush"  # in the keys, the prompts and the answer
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% if messages[-1].content.endswith('!') %}{{ raise_exception(messages[-1].content) }}"
        "{% endif %}{{ messages[-1].content + '\\n' }}"
    )
    worker = shoal.worker("--log-level", "debug")
    server = shoal.serve(
        *("-m", scripted_model_path([secret]), "--workers", worker.address, "-c", 256),
        *("--api-key", f"{secret}-key", "--log-level", "debug", "--chat-template-file", template),
    )
    key = {"Authorization": f"Bearer {secret}-key"}

    def chat(content, role="user", **fields):
        return {"messages": [{"role": role, "content": content}], "temperature": 0, **fields}

    path = "/v1/chat/completions"
    assert secret in server.post(path, chat(secret, model=secret, user=secret), key).text
    assert secret in server.post(f"{path}?key={secret}", chat(secret, stream=True), key).text
    for body in [
        chat(f"{secret}!"),
        chat(secret * 1000),
        chat(secret, top_k=secret),
        chat([{"type": f"{secret}_image"}]),
        chat(secret, logit_bias={secret: secret}),
        b'{"messages": "%s\xff' % secret.encode(),
        b'{"messages": %s}' % secret.encode(),
    ]:
        assert server.post(path, body, key).status == 400, body
    assert server.post(path, chat(secret), {"X-Api-Key": secret}).status == 401
    assert server.post(path, chat(secret), {**key, "Origin": f"http://{secret}.test"}).status == 403
    assert server.get(f"/absent?{secret}", key).status == 404
    with dial(server) as link:
        link.sendall(f"{secret} {secret}\r\n\r\n".encode())
        assert read_to_end(link).startswith(b"HTTP/1.1 400")
    reports = server.get("/metrics", key).text + server.get("/cluster", key).text
    with paused(worker), closing(server.connect()) as failing:
        failing.request("POST", path, json.dumps(chat(secret, stream=True)), key)
        response = failing.getresponse()
        server.stop()
        assert b'"error"' in response.read()

    assert "debug" in server.log
    assert secret not in server.log + worker.log + reports
