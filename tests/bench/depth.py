"""Speed deep in a context, for each KV cache type and beside the peers, taking turns.

python -m tests.bench.depth MODEL.gguf f16 q8_0 --peer 'ik=PATH/llama-sweep-bench -rtr' \\
    --peer 'llama=PATH/llama-bench -fa 1 -lm none'

Each program fills its context once. A llama-sweep-bench cannot go back, so it takes its turns at
depths one prompt apart, as many above Shoal's as below.
"""

import argparse
import contextlib
import json
import os
import shlex
import statistics
from pathlib import Path

from tests.bench.one_machine import NO_DRAFTS, BenchRows, repeated
from tests.bench.turns import Contestant, Rival
from tests.e2e.harness import PROGRAM

PROMPT = 512
PHASES = ("prefill", "decode")


class Sweep(Rival):
    """ik_llama.cpp's llama-sweep-bench, taken to the first of `depths`."""

    def __init__(self, command, depths, decode):
        flags = ["-c", depths[-1] + PROMPT, "-ub", PROMPT, "-n", decode, "--output-format", "jsonl"]
        super().__init__(command + flags, self.timings)
        self.rates = {phase: [] for phase in PHASES}
        for _ in range(depths[0] // PROMPT):
            self.take_turn()

    @staticmethod
    def timings(line):
        if not line.startswith('{"n_kv_max"'):
            return None
        row = json.loads(line)
        return [(row[test], row[f"t_{test}"]) for test in ("pp", "tg")]

    def take_round(self):
        for phase, rate in zip(PHASES, self.take_turn(), strict=True):
            self.rates[phase].append(rate)


class Restorer(Rival):
    """llama.cpp's llama-bench, which saves its context at the middle of `depths`."""

    def __init__(self, command, depths, decode):
        # Each depth that it is given has one turn at each phase. The first fills the context.
        flags = ["-d", repeated(statistics.median_low(depths), 1 + len(depths)), "-p", PROMPT]
        flags += ["-n", decode, "-r", 1, "--no-warmup", "-o", "csv"]
        super().__init__(command + flags, BenchRows())
        self.rates = {phase: [] for phase in PHASES}
        for _ in PHASES:
            self.take_turn()

    def take_round(self):
        for phase in PHASES:
            self.rates[phase] += self.take_turn()


def start_peer(command, depths, decode):
    kind = Restorer if Path(command[0]).name == "llama-bench" else Sweep
    return kind(command, depths, decode)


def print_rates(rates, phase):
    """Against the first: the median of the rounds' ratios."""
    first = next(iter(rates))
    print(f"{phase}, in tokens/s:")
    for name, each in rates.items():
        pairs = [pair for pair in zip(each[phase], rates[first][phase], strict=True) if all(pair)]
        rate = statistics.median(ours for ours, _ in pairs)
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        rounds = [round(ours, 1) for ours, _ in pairs]
        print(f"  {name}: {rate:.1f}, of {rounds}; {ratio:.2f}x {first}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("types", nargs="+", help="for both keys and values")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--depth", type=int, default=16384)
    parser.add_argument("--decode", type=int, default=32, help="tokens in a turn")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    depths = [args.depth + (turn - args.rounds // 2) * PROMPT for turn in range(args.rounds)]
    if args.depth % PROMPT != 0 or depths[0] < PROMPT:
        parser.error(f"--depth must be a multiple of {PROMPT}, and leave room for the rounds")
    # Huge pages for every program's heap, as Shoal's weights have anyway.
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    shared = ["-m", args.model.resolve(), "-t", args.threads]
    bench = [PROGRAM, "bench", *shared, "--device", "cpu", "-c", args.depth + 4 * PROMPT, "-np", 1]
    bench += ["-n", args.decode, *NO_DRAFTS]
    bench += ["-p", PROMPT, "-d", ",".join([str(args.depth)] * args.rounds), "-r", 1, "--json"]

    with contextlib.ExitStack() as stack:
        ours = [
            stack.enter_context(Contestant(kind, [*bench, "-ctk", kind, "-ctv", kind]))
            for kind in args.types
        ]
        peers = {
            name: stack.enter_context(start_peer(shlex.split(line) + shared, depths, args.decode))
            for name, line in (peer.split("=", 1) for peer in args.peer)
        }
        reports = {}
        for _ in depths:
            for peer in peers.values():
                peer.take_round()
            for contestant in ours * len(PHASES):
                contestant.take_turn()
                if not contestant.wants_turn:
                    reports[contestant.name] = contestant.report()

    rates = {
        kind: {
            phase: [test["tokens_per_second"] for test in report["tests"] if test["phase"] == phase]
            for phase in PHASES
        }
        for kind, report in reports.items()
    }
    for phase in PHASES:
        for name, peer in peers.items():
            print_rates({name: peer.rates, **rates}, phase)
        print_rates(rates, phase)
    for kind, report in reports.items():
        size = report["plan"]["workers"][0]["planned_bytes"]["kv_cache"]
        print(f"{kind} KV cache: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
