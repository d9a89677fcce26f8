"""What a heavy load costs the coordinator and a bystander, as ratios to a light one.

build/venv/bin/python -m tests.bench.loads
"""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.e2e import loads
from tests.e2e.harness import Shoal, wait_for
from tests.e2e.raw_http import COMPLETIONS

VOCABULARY = 248320


@contextmanager
def serving(*flags, **model_changes):
    with tempfile.TemporaryDirectory() as name:
        model = loads.write_slight_model(Path(name), **model_changes)
        shoal = Shoal(Path(name))
        try:
            worker = shoal.worker()
            flags = ("--workers", worker.address, "--spec-type", "none", *flags)
            yield shoal.serve("-m", model, *flags), worker
        finally:
            for process in reversed(shoal.processes):
                process.stop()


def long_queue():
    requests = 15000
    with serving("-np", 1, "-c", 4096, *loads.make_room_for(requests)) as (server, worker):
        alone = loads.cpu_for_a_token(server, worker, 0)
        for count, choices in ((782, 32), (requests, 1)):
            ratio = loads.cpu_for_a_token(server, worker, count, tokens=1000, n=choices) / alone
            print(
                f"CPU for a token, behind it {count} requests with n={choices}: {ratio:.1f} times"
            )


def shared_prompt():
    with serving("-ub", 32, "-c", 65536) as (server, worker):
        short, long = (
            loads.cpu_for_a_shared_prompt(server, worker, [token] * length)
            for token, length in ((65, 4000), (66, 40000))
        )
    print(f"CPU for 30 requests that share ten times the prompt: {long / short:.1f} times")


def bystander_seconds(server, neighbour):
    with ExitStack() as links:
        loads.send(server, links, loads.completion(4000, stream=True, **neighbour)).recv(1)
        assert server.post(COMPLETIONS, loads.completion(1)).status == 200
        start = time.monotonic()
        assert server.post(COMPLETIONS, loads.completion(100)).status == 200
        seconds = time.monotonic() - start
        assert server.live_requests() == 1, "the neighbour should still be running"
    wait_for(lambda: server.live_requests() == 0, "the neighbour to leave")
    return seconds


def heavy_neighbours():
    neighbours = {
        "a bias on every token": {"logit_bias": [[token, 0.5] for token in range(VOCABULARY)]},
        "top_logprobs: 100": {"logprobs": 100},
        "256 stop tokens": {"stop_token_ids": list(range(5000, 5256))},
        "a top_k just short of the vocabulary": {"top_k": VOCABULARY - 1},
    }
    with serving("-c", 8192, vocabulary=VOCABULARY, types="Q8_0") as (server, _):
        plain = bystander_seconds(server, {})
        for name, fields in neighbours.items():
            ratio = bystander_seconds(server, fields) / plain
            print(f"A bystander's time beside {name}: {ratio:.1f} times")


if __name__ == "__main__":
    long_queue()
    shared_prompt()
    heavy_neighbours()
