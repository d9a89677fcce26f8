"""The heaviest legal requests of several kinds, and a coordinator with 1 GiB to take them."""

import json
import re
import select
from dataclasses import replace
from pathlib import Path

from tests.models.presets import find_preset
from tests.models.synthetic import write_model

from .harness import SANITIZED, wait_for
from .raw_http import COMPLETIONS, dial

CAP = 1 << 30
VOCABULARY = 248_320
CONTEXT = 262_144
SLOTS = 4

_MANY = {"prompt": "A", "n": 32, "ignore_eos": True}
_WORDS = [f"{number:05}" * 4 for number in range(4000)]
# Each makes a path and a body.
HEAVY = {
    "logprobs": lambda: (COMPLETIONS, {**_MANY, "max_tokens": 700, "logprobs": 100}),
    "unread": lambda: (COMPLETIONS, {**_MANY, "logprobs": 100, "stream": True}),
    "choices": lambda: (COMPLETIONS, {**_MANY, "prompt": "7" * 31_250}),
    "prompt": lambda: (COMPLETIONS, {"prompt": "7" * (CONTEXT - 1)}),
    "bias": lambda: (COMPLETIONS, {**_MANY, "logit_bias": [[t, 1] for t in range(VOCABULARY)]}),
    "stops": lambda: (COMPLETIONS, {**_MANY, "stop": [f"{n:0256}" for n in range(256)]}),
    "grammar": lambda: (COMPLETIONS, {"prompt": "A", "n": 32, "json_schema": {"enum": _WORDS}}),
    "repeated": lambda: ("/v1/responses", {"input": "A", "metadata": [[]] * 50_000}),
}


def write_wide_model(folder):
    """A real model's vocabulary and context, with next to no weights."""
    shape = {"layers": 1, "hidden": 8, "ffn": 8, "heads": 1, "kv_heads": 1, "head_size": 32}
    preset = replace(find_preset("tiny-qwen3"), **shape, vocabulary=VOCABULARY, context=CONTEXT)
    write_model(preset, folder / "wide.gguf")
    return folder / "wide.gguf"


def serve_capped(shoal, model, cap="data"):
    """The server and its worker. `cap` is an option of prlimit's. A sanitizer fits under none."""
    worker = shoal.worker()
    flags = ("-m", model, "--workers", worker.address, "-c", CONTEXT, "-np", SLOTS)
    return shoal.serve(*flags, prefix=[] if SANITIZED else ["prlimit", f"--{cap}={CAP}"]), worker


def status_bytes(process, field):
    """Of /proc/PID/status, such as VmHWM."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) << 10


def request_bytes(path, body):
    text = json.dumps(body, separators=(",", ":"))
    return f"POST {path} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def fill_queue(server, links, path, body):
    """Sends that until it is refused, and returns the refusal. The worker must be paused."""
    request = request_bytes(path, body)
    live = server.live_requests()
    for _ in range(2000):
        link = links.enter_context(dial(server))
        link.sendall(request)
        readable = select.poll()
        readable.register(link, select.POLLIN)
        before = live
        for _ in range(30_000):
            answer = link.recv(1 << 16) if readable.poll(2) else b""
            if answer and not answer.startswith(b"HTTP/1.1 200"):
                return answer.decode()
            if (live := server.live_requests()) > before:
                break
    raise AssertionError("the queue never filled")


def wait_until_nothing_is_held(server):
    wait_for(lambda: server.metrics()["shoal_used_request_memory_bytes"] == 0, "claims to end")
