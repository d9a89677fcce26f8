"""Embedding 1,000 passages beside llama-server, and how a chat fares while an embedder loads.

python -m tests.bench.embeddings PEER/build/bin
"""

import argparse
import itertools
import json
import socket
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from tests.e2e.disruption import scratch_shoal
from tests.e2e.harness import Process
from tests.e2e.real_models import SMOLLM2
from tests.models.oracle.sentences import EMBEDDER

# llama-server is given the best of these.
PEER_SETTINGS = [("-np", slots, "-ub", max(512, 128 * slots)) for slots in (1, 2, 4, 8)]
BATCH = 100


def passages():
    """Of 20 to 100 words each, from the Python Software Foundation's language reference."""
    text = " ".join(topics.values())
    words = itertools.cycle(word for word in text.split() if word[0].isalpha())
    return [" ".join(itertools.islice(words, 20 + index * 37 % 81)) for index in range(1000)]


def embed(url, texts, model=""):
    """The rows, the tokens, and the seconds."""
    rows, tokens, start = [], 0, time.monotonic()
    for first in range(0, len(texts), BATCH):
        body = json.dumps({"model": model, "input": texts[first : first + BATCH]}).encode()
        with urllib.request.urlopen(f"{url}/v1/embeddings", body) as response:
            reply = json.load(response)
        rows += [each["embedding"] for each in reply["data"]]
        tokens += reply["usage"]["prompt_tokens"]
    return np.array(rows), tokens, time.monotonic() - start


def start_peer(shoal, args, model, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [args.binaries / "llama-server", "-m", model, "--embeddings", "-t", args.threads]
    command += ["--host", "127.0.0.1", "--port", port, "--offline", "-c", 512 * settings[1]]
    words = [str(word) for word in (*command, *settings)]
    peer = Process(words, shoal.environment(None), shoal.folder / "peer.log")
    shoal.processes.append(peer)
    peer.wait_for_log("listening on")
    return peer, f"http://127.0.0.1:{port}"


def compare_speeds(shoal, args, model):
    texts, trials = passages(), {}
    for settings in PEER_SETTINGS:
        peer, url = start_peer(shoal, args, model, settings)
        embed(url, texts[:10])
        trials[settings] = embed(url, texts[:BATCH])[2]
        peer.stop()
    best = min(trials, key=trials.get)
    peer, url = start_peer(shoal, args, model, best)
    server = shoal.serve("-m", model, "-t", args.threads)
    ratios = []
    for _ in range(args.rounds):
        (ours, tokens, seconds), (theirs, _, their_seconds) = (
            embed(each, texts) for each in (server.url, url)
        )
        ratios.append(their_seconds / seconds)
        print(f"{tokens} tokens: Shoal {seconds:.2f} s, llama-server {their_seconds:.2f} s {best}")
    print(f"median ratio {statistics.median(ratios):.2f}")
    print(f"least cosine between the two: {(ours * theirs).sum(axis=1).min():.6f}")
    peer.stop()
    server.stop()


def time_a_stream(shoal, embedder, split):
    chat = shoal.run("pull", SMOLLM2).stdout.strip()
    (config := shoal.folder / "serve.toml").write_text(f"[models.embed]\nmodel = '{embedder}'")
    workers = ",".join(shoal.worker(prefix=("taskset", "-c", core)).address for core in "01")
    flags = ("--config", config, "--workers", workers, "--split", split)
    server = shoal.serve("-m", chat, "-a", "chat", *flags)
    fields = {"max_tokens": 4000, "stream": True, "extra_body": {"ignore_eos": True}}
    stream = server.client.completions.create(model="chat", prompt="Once", **fields)
    arrivals = (time.monotonic() for _ in stream)
    alone = list(itertools.islice(arrivals, 100))
    with ThreadPoolExecutor() as pool, stream:
        answer = pool.submit(embed, server.url, passages()[:200], "embed")
        beside = [alone[-1]]
        while not answer.done():
            beside.append(next(arrivals))
    print(f"split by {split}: loading and 200 passages took {answer.result()[2]:.2f} s")
    for name, times in (("alone", alone), ("meanwhile", beside)):
        print(f"{name}: {len(times)} chunks, longest pause {1000 * np.diff(times).max():.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="has llama-server")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with scratch_shoal() as shoal:
        model = shoal.run("pull", f"{EMBEDDER}:F16", timeout=900).stdout.strip()
        for split in ("layers", "tensor"):
            time_a_stream(shoal, model, split)
            for process in reversed(shoal.processes):
                process.stop()
        compare_speeds(shoal, args, model)


if __name__ == "__main__":
    main()
