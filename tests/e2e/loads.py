"""Heavy loads, and what they cost. The tests and tests/bench/loads.py share them."""

import resource
import time
from contextlib import ExitStack
from dataclasses import replace

from tests.models.presets import Preset
from tests.models.synthetic import write_model

from .harness import wait_for
from .raw_http import COMPLETIONS, dial, paused, post_bytes, read_to_end

# So small that the cost of serving it shows.
SLIGHT = Preset(
    "llama", layers=2, hidden=64, ffn=64, heads=2, kv_heads=2, head_size=32, context=65536
)


def write_slight_model(folder, **changes):
    path = folder / "slight.gguf"
    write_model(replace(SLIGHT, **changes), path)
    return path


def cpu_seconds(process):
    """Of all its threads. The clock's id is the one that clock_getcpuclockid(3) gives."""
    return time.clock_gettime(~process.pid << 3 | 2)


def completion(tokens, **fields):
    return {"prompt": [65], "max_tokens": tokens, "ignore_eos": True, "seed": 1, **fields}


def send(server, links, body):
    link = links.enter_context(dial(server))
    link.sendall(post_bytes(body, version="1.0"))
    return link


def expect_answer(link):
    answer = read_to_end(link)
    assert b" 200 " in answer.partition(b"\r\n")[0], answer[:1000]


def make_room_for(requests):
    """Lets this process and its children open the sockets, and returns the server's flags."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, requests + 1000), hard))
    return "--max-queue", requests, "--max-connections", requests + 100, "--request-memory", "4G"


def wait_until_queued(server, requests):
    """The choices of one request may count as several, so the count must also have settled."""
    counts = [0]

    def has_settled():
        counts.append(server.live_requests())
        return counts[-2] == counts[-1] >= requests

    wait_for(has_settled, f"{requests} requests")


def cpu_for_a_token(server, worker, queued_requests, tokens=2000, **fields):
    """The coordinator's, while so many requests wait behind the one that runs."""
    with ExitStack() as links:
        with paused(worker):
            running = send(server, links, completion(tokens))
            wait_until_queued(server, 1)
            for _ in range(queued_requests):
                send(server, links, completion(tokens, **fields))
            wait_until_queued(server, 1 + queued_requests)
            before = cpu_seconds(server)
        expect_answer(running)
        spent = cpu_seconds(server) - before
    wait_for(lambda: server.live_requests() == 0, "the queue to empty")
    return spent / tokens


def cpu_for_a_shared_prompt(server, worker, prompt, requests=30):
    """The coordinator's, from when so many requests have brought it until all are answered."""
    with ExitStack() as links:
        with paused(worker):
            sent = [send(server, links, completion(1, prompt=prompt)) for _ in range(requests)]
            wait_until_queued(server, requests)
            before = cpu_seconds(server)
        for link in sent:
            expect_answer(link)
        return cpu_seconds(server) - before


def link_bytes(server, body):
    """What the workers receive for a request, and its answer."""

    def received():
        name = 'shoal_worker_link_bytes_total{direction="received"'
        return sum(value for key, value in server.metrics().items() if key.startswith(name))

    def steps():
        name = "shoal_worker_steps_total"
        return [value for key, value in server.metrics().items() if key.startswith(name)]

    bytes_before, steps_before = received(), max(steps())
    reply = server.post(COMPLETIONS, body)
    assert reply.status == 200, reply.text
    wait_for(lambda: min(steps()) >= steps_before + body["max_tokens"], "the workers' reports")
    return received() - bytes_before, reply.json["choices"][0]["text"]
