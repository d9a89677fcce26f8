"""The log's one line for each request, as text and as JSON."""

import json
import re
from datetime import UTC, datetime, timedelta

from tests.coordinator.hub.mock_hub import MockHub
from tests.e2e.harness import wait_for
from tests.models import model_path

MODEL = "tiny-qwen35moe"
REQUEST = {"prompt": [65, 66, 67], "max_tokens": 5, "ignore_eos": True}


def lines_about(server, response):
    name = response.headers["X-Request-Id"]
    return wait_for(lambda: re.findall(f".*{name}.*(?=\n)", server.log), f"a line about {name}")


def test_each_request_gets_one_line_with_its_id(shoal):
    server = shoal.serve("-m", model_path(MODEL))
    probes = [server.get(path) for path in ("/health", "/live", "/metrics")]
    generated = r"POST /v1/completions 200 .* length: .* 3 prompt tokens .* 5 generated"
    for response, pattern in [
        (server.post("/v1/completions", REQUEST), generated),
        (server.post("/v1/completions", {**REQUEST, "stream": True}), generated),
        (
            server.post("/v1/completions", {"prompt": 1.5}),
            r"POST /v1/completions 400 .*: invalid_value",
        ),
        (server.get("/v1/models?key=hush"), r"GET /v1/models 200 in [\d.]+ s$"),
        (server.get("/absent?hush"), r"GET /absent 404"),
    ]:
        (line,) = lines_about(server, response)
        assert re.search(pattern, line)
    assert "hush" not in server.log
    assert not [probe for probe in probes if probe.headers["X-Request-Id"] in server.log]


def test_a_client_that_leaves_is_logged(shoal):
    server = shoal.serve("-m", model_path(MODEL), "-c", 32768)
    connection = server.connect()
    connection.request("POST", "/v1/completions", json.dumps({**REQUEST, "max_tokens": 30000}))
    wait_for(server.live_requests, "the request")
    connection.close()
    server.wait_for_log(r"POST /v1/completions 499 .* cancelled:")


def test_every_line_is_json_when_asked(shoal):
    flags = ("--log-format", "json", "--local-workers", 2, "--split", "layers")
    server = shoal.serve("-m", model_path(MODEL), *flags, env={"TZ": "Asia/Tokyo"})
    response = server.post("/v1/completions", REQUEST)
    (line,) = map(json.loads, lines_about(server, response))
    expected = {
        "request_id": response.json["id"],
        "level": "info",
        "status": 200,
        "outcome": "length",
    }
    assert line.items() >= {**expected, "prompt_tokens": 3, "generated_tokens": 5}.items()
    assert 0 < line["prompt_seconds"] + line["generation_seconds"] < line["seconds"]
    assert abs(datetime.fromisoformat(line["time"]) - datetime.now(UTC)) < timedelta(hours=1)

    server.stop()
    messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert sum("loaded a share" in message for message in messages) == 2


def test_a_download_and_a_fatal_error_are_json_too(shoal, tmp_path):
    hub = MockHub()
    try:
        hub.repositories["a/b"] = {"b-Q8_0.gguf": b'"no model'}
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        result = shoal.run("serve", "-hf", "a/b", "--port", 0, "--log-format", "json", env=env)
    finally:
        hub.close()
    *earlier, last = map(json.loads, result.stderr.splitlines())
    assert any("100% of 9 B" in line["message"] for line in earlier)
    assert (result.returncode, last["level"]) == (1, "error") and "b-Q8_0.gguf" in last["message"]
