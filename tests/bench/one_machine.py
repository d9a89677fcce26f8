"""Shoal beside ik_llama.cpp and llama.cpp on one machine, as a table.

python -m tests.bench.one_machine dense.gguf moe.gguf --ik FOLDER --llama FOLDER --api

Each folder holds that peer's llama-bench and llama-batched-bench. Shoal meets each setting of each
peer in a duel: both stay loaded, and take short turns.
"""

import argparse
import collections
import csv
import os
import random
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.bench.turns import Contestant, Rival
from tests.e2e.disruption import scratch_shoal
from tests.e2e.harness import PROGRAM

PROMPT, ANSWER = 512, 32
STREAMS, STREAM_ANSWER = 8, 16
# A hot answer keeps changing its experts.
HOT = {"temperature": 10, "min_p": 0, "top_p": 1}
NO_DRAFTS = ["--spec-type", "none"]


@dataclass
class Peer:
    name: str
    programs: Path
    settings: list[str]  # of llama-bench; each row counts the best
    batched_settings: str


class Client:
    """Gives tokens a second by its own clock, over whole requests."""

    def __init__(self, server):
        self.server = server

    def seconds(self, prompt, tokens, choices=1, **fields):
        body = {"prompt": prompt, "max_tokens": tokens, "n": choices, "ignore_eos": True}
        start = time.perf_counter()
        reply = self.server.post("/v1/completions", body | fields)
        elapsed = time.perf_counter() - start
        assert reply.json["usage"]["completion_tokens"] == tokens * choices, reply.json
        return elapsed

    def prefill(self):
        return PROMPT / self.seconds(uncached_prompt(PROMPT), 1)

    def decode(self):
        return ANSWER / self.seconds(uncached_prompt(1), ANSWER, **HOT)

    def varied_streams(self):
        seconds = self.seconds(uncached_prompt(1), STREAM_ANSWER, STREAMS, **HOT)
        return STREAMS * STREAM_ANSWER / seconds

    def equal_streams(self):
        """As in llama-batched-bench: every stream is all token 0, so they share their experts."""
        seconds = self.seconds([0], STREAM_ANSWER, STREAMS, logit_bias={"0": 100})
        return STREAMS * STREAM_ANSWER / seconds


def uncached_prompt(length):
    return [random.randrange(1000) for _ in range(length)]


def repeated(value, times):
    return ",".join([str(value)] * times)


class BenchRows:
    """Reads the CSV of llama-bench."""

    def __init__(self):
        self.names = None

    def __call__(self, line):
        if line.startswith("build_commit,"):
            self.names = line.strip().split(",")
        if not (self.names and line.startswith('"')):
            return None
        row = dict(zip(self.names, next(csv.reader([line])), strict=False))
        return [(int(row["n_prompt"]) + int(row["n_gen"]), int(row["avg_ns"]) / 1e9)]


def batched_row(line):
    """Its columns are PP, TG, B, N_KV, T_PP, S_PP and T_TG."""
    cells = [cell.strip() for cell in line.split("|")[1:]]
    if len(cells) < 7 or not cells[0].isdigit():
        return None
    return [(STREAMS * STREAM_ANSWER, float(cells[6]))]


def duel(model, peer, settings, client, args):
    """Yields a row, Shoal's rates, the peer's, and Shoal's share of the limit."""
    turns = {"prefill": args.prefill_rounds, "decode": args.rounds}
    # The peer's first result only says that it has loaded.
    theirs = [peer.programs / "llama-bench", "-m", model, "-t", args.threads, "-fa", 1, "-r", 1]
    theirs += ["-p", "1," + repeated(PROMPT, turns["prefill"])]
    theirs += ["-n", repeated(ANSWER, turns["decode"]), "-o", "csv", *settings.split()]
    ours = [PROGRAM, "bench", "-m", model, "-t", args.threads, "--device", "cpu", "-c", 1024]
    ours += ["-np", 1, "-p", repeated(PROMPT, turns["prefill"])]
    ours += ["-n", repeated(ANSWER, turns["decode"]), "-r", 1, "--json", *NO_DRAFTS]

    their_rates, api_rates = collections.defaultdict(list), collections.defaultdict(list)
    with Contestant("Shoal", ours) as shoal, Rival(theirs, BenchRows()) as rival:
        rival.take_turn()
        for phase, count in turns.items():
            for _ in range(count):
                if client:
                    api_rates[phase].append(getattr(client, phase)())
                their_rates[phase] += rival.take_turn()
                shoal.take_turn()
        report = shoal.report()
    for phase in turns:
        tests = [test for test in report["tests"] if test["phase"] == phase]
        share = statistics.median(test["share_of_limit"] for test in tests)
        yield phase, [test["tokens_per_second"] for test in tests], their_rates[phase], share
        if client:
            yield f"{phase}, API", api_rates[phase], their_rates[phase], None


def duel_of_streams(model, peer, client, args):
    command = [peer.programs / "llama-batched-bench", "-m", model, "-t", args.threads, "-fa", 1]
    command += [*peer.batched_settings.split(), "-c", 2048, "-npp", 1, "-ntg", STREAM_ANSWER]
    command += ["-npl", repeated(STREAMS, 1 + args.prefill_rounds)]
    equal, varied, theirs = [], [], []
    with Rival(command, batched_row) as rival:
        rival.take_turn()
        for _ in range(args.prefill_rounds):
            equal.append(client.equal_streams())
            theirs += rival.take_turn()
            varied.append(client.varied_streams())
    yield "8 equal streams, API", equal, theirs, None
    yield "8 varied streams, API", varied, theirs, None


def duels(model, peer, client, args):
    for settings in peer.settings:
        yield from duel(model, peer, settings, client, args)
    if client:
        yield from duel_of_streams(model, peer, client, args)


def table_rows(model, peers, client, args):
    ours, shares = collections.defaultdict(list), collections.defaultdict(list)
    outcomes = collections.defaultdict(list)  # by row and peer: a ratio and a rate for each setting
    for peer in peers:
        for row, own, theirs, share in duels(model, peer, client, args):
            pairs = [pair for pair in zip(own, theirs, strict=True) if all(pair)]
            ratios = sorted(one / other for one, other in pairs)
            rate = statistics.median(other for _, other in pairs)
            print(model.stem, peer.name, row, *(f"{each:.2f}" for each in ratios), file=sys.stderr)
            outcomes[row, peer.name].append((statistics.median(ratios), rate))
            ours[row] += own
            shares[row] += [share] if share else []

    for row, rates in ours.items():
        cells = [f"`{model.stem}`", row, f"{statistics.median(rates):.1f}"]
        for peer in peers:
            ratio, rate = min(outcomes[row, peer.name])
            cells += [f"{rate:.1f}", f"{ratio:.2f}×"]
        yield [*cells, f"{statistics.median(shares[row]):.0%}" if shares[row] else ""]


def absolute(path):
    return Path(path).absolute()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=absolute)
    parser.add_argument("--ik", type=absolute, metavar="FOLDER")
    parser.add_argument("--llama", type=absolute, metavar="FOLDER")
    parser.add_argument("--ik-flags", action="append", help="a setting to try, or else two usual")
    parser.add_argument("--api", action="store_true", help="add a client's times, and 8 streams")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9, help="of one stream's decode")
    parser.add_argument("--prefill-rounds", type=int, default=3, help="and of 8 streams")
    args = parser.parse_args()
    # Huge pages for every program's heap, as Shoal's weights have anyway.
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    peers = [
        Peer("ik_llama.cpp", args.ik, args.ik_flags or ["-rtr 1", "-rtr 0 -mmp 0"], "-rtr"),
        Peer("llama.cpp", args.llama, ["-lm none --no-warmup"], "-lm none"),
    ]
    peers = [peer for peer in peers if peer.programs is not None]
    if not peers:
        parser.error("name a peer; `shoal bench` measures Shoal alone")

    def show(cells):
        print("|", " | ".join(cells), "|", flush=True)

    head = ["Model", "Test", "Shoal", *(cell for peer in peers for cell in (peer.name, "Ratio"))]
    show([*head, "Share of the limit"])
    show(["---"] * (len(head) + 1))
    for model in args.models:
        with scratch_shoal() as shoal:
            flags = ["-t", args.threads, "--device", "cpu", "-c", 4096, "-np", STREAMS]
            client = Client(shoal.serve("-m", model, *flags, *NO_DRAFTS)) if args.api else None
            for cells in table_rows(model, peers, client, args):
                show(cells)


if __name__ == "__main__":
    main()
