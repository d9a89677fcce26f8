"""The coordinator's processor time for each token, beside a full queue and on an idle server.

python -m tests.bench.full_queue [KIND...]

Streams take every slot, so the queue only waits, and both runs generate the same tokens. The
coordinator is capped at 1 GiB. A kind is one of those in tests/e2e/heavy_requests.py.
"""

import argparse
import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from tests.e2e.disruption import scratch_shoal
from tests.e2e.harness import wait_for
from tests.e2e.heavy_requests import (
    HEAVY,
    SLOTS,
    fill_queue,
    serve_capped,
    status_bytes,
    write_wide_model,
)
from tests.e2e.raw_http import COMPLETIONS, ENDLESS, paused


def cpu_seconds(process):
    """Over all its threads."""
    tasks = Path(f"/proc/{process.pid}/task")
    return (
        sum(int((tasks / t / "schedstat").read_text().split()[0]) for t in os.listdir(tasks)) / 1e9
    )


def microseconds_a_token(server, streams, tokens):
    def read(stream):
        for _ in range(2 * tokens):  # an event is two lines
            assert stream.readline(), "a stream ended"

    def totals():
        return cpu_seconds(server), server.cluster()["generated_tokens"]

    before = totals()
    with ThreadPoolExecutor(len(streams)) as pool:
        list(pool.map(read, streams))
    seconds, generated = (now - then for now, then in zip(totals(), before, strict=True))
    return 1e6 * seconds / generated


def measure(shoal, model, kind, tokens):
    server, worker = serve_capped(shoal, model)
    with ExitStack() as links:
        streams = []
        for _ in range(SLOTS):
            connection = links.enter_context(closing(server.connect()))
            connection.request("POST", COMPLETIONS, json.dumps({**ENDLESS, "stream": True}))
            streams.append(connection.getresponse())
        wait_for(lambda: server.cluster()["running_requests"] == SLOTS, "every slot to be taken")
        idle = microseconds_a_token(server, streams, tokens)
        with paused(worker):
            fill_queue(server, links, *HEAVY[kind]())
        queued = server.cluster()["waiting_requests"]
        loaded = microseconds_a_token(server, streams, tokens)
        peak = status_bytes(server, "VmHWM") >> 20
    for process in server, worker:
        process.stop()
    print(f"| {kind} | {queued} | {peak} | {idle:.0f} | {loaded:.0f} | {loaded / idle:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(HEAVY))
    parser.add_argument("--tokens", type=int, default=1000, help="of each stream, in each run")
    options = parser.parse_args()

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print("| Kind | Queued | Peak, MiB | Idle, µs | Full, µs | Ratio |\n|---|---|---|---|---|---|")
    with scratch_shoal() as shoal:
        model = write_wide_model(shoal.folder)
        for kind in options.kinds:
            measure(shoal, model, kind, options.tokens)


if __name__ == "__main__":
    main()
