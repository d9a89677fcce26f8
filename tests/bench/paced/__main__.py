"""Simulated clusters of Strix Halos at 2.5 Gbit/s, which serve Qwen3.5-99B in Q8_0.

python -m tests.bench.paced [--nodes 1,2] [--tests stream,drafts] [--rounds 7] [-- FLAGS]

All is real but the devices, which only wait. It makes network namespaces, so it needs root. The
flags after `--` go to `shoal bench`. docs/performance.md has the method.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.bench.network import LOOPBACK, switched_hosts
from tests.bench.turns import Contestant
from tests.e2e.harness import PROGRAM
from tests.models.presets import Preset
from tests.models.synthetic import write_hollow_model

from .cluster import Machine, PacedWorker

# fmt: off
THE_99B = Preset("qwen35moe", layers=48, hidden=3072, ffn=1024, heads=32, kv_heads=2, head_size=256,
                 key_heads=16, value_heads=64, state=128, experts=205, experts_used=8,
                 shared_ffn=1024, vocabulary=248320, context=262144, rope_base=1e7, mtp=True,
                 types="Q8_0")
# fmt: on
LINK_RATE = "2500mbit"
# Of a turn, at each end, where the pipeline fills and drains. Idle time is counted between them.
EDGE = 0.2


@dataclass(frozen=True)
class Test:
    title: str
    flags: str
    baseline: str  # the test whose speed on one node this one's is divided by


TESTS = {
    "stream": Test("One stream, without drafts", "-p 0 -n 64 --spec-type none", "stream"),
    "drafts": Test("One stream, with the default drafts", "-p 0 -n 256", "stream"),
    "prompt": Test("A 32,768-token prompt", "-p 32768 -n 0", "prompt"),
    "streams": Test("64 streams", "-p 0 -n 24 --concurrency 64", "streams"),
}


class Trial:
    """One test on a cluster of its own, whose coordinator is on the first node."""

    def __init__(self, stack, test, nodes, model, folder, options):
        self.test, self.nodes = test, nodes
        if options.loopback:
            hosts = [LOOPBACK] * nodes
        else:
            hosts = stack.enter_context(switched_hosts(nodes, LINK_RATE))
        machine = Machine(bandwidth=options.bandwidth, compute=options.compute)
        timelines = [(options.timelines or folder) / f"{test}-{nodes}-{i}" for i in range(nodes)]
        self.workers = [
            PacedWorker(stack, host, model, machine, options.hit_rates, timeline, folder)
            for host, timeline in zip(hosts, timelines)
        ]
        command = [*hosts[0].prefix, "env", f"XDG_CACHE_HOME={folder}", PROGRAM, "bench", "--json"]
        command += ["-m", model, "--workers", ",".join(each.address for each in self.workers)]
        command += ["--insecure", "--split", "layers", "-r", options.rounds]
        command += ["--spec-type", "auto"]  # which is the default of a server, but not of `bench`
        command += [*TESTS[test].flags.split(), *options.flags]
        self.bench = stack.enter_context(Contestant(f"{test} on {nodes}", command))
        if not self.bench.wants_turn:
            self.bench.report()
        self.idle_shares = []  # by turn, and then by worker

    def take_turn(self):
        start = time.monotonic()
        self.bench.take_turn()
        seconds = time.monotonic() - start
        start, seconds = start + EDGE * seconds, (1 - 2 * EDGE) * seconds
        busy = [worker.busy_seconds(start, start + seconds) for worker in self.workers]
        self.idle_shares.append([1 - each / seconds for each in busy])

    def finish(self):
        if self.bench.wants_turn:
            raise SystemExit("the flags after -- must add no tests or repetitions")
        report = self.bench.report()
        (self.result,), self.plan = report["tests"], report["plan"]

    def describe(self, baseline):
        rates = self.result["samples"]
        words = f"{self.nodes:3} nodes {statistics.median(rates):8.1f} tokens/s"
        if baseline is not None:
            ratios = [ours / base for ours, base in zip(rates, baseline.result["samples"])]
            words += f" {statistics.median(ratios):6.3f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        idle = " ".join(f"{statistics.median(each):.0%}" for each in zip(*self.idle_shares))
        return f"{words}; drafts: {self.plan['spec_type']}; stages idle {idle}"


def run_round(trials):
    """Clusters that ran at once would wait for each other's hosts. But one node sleeps through
    seconds of a prompt at a time, so that turn, which is the longest, runs beside the others."""
    others = dict(trials)
    sleeper = others.pop(("prompt", 1), None)
    with ThreadPoolExecutor(1) as background:
        turn = sleeper and background.submit(sleeper.take_turn)
        for trial in others.values():
            trial.take_turn()
        if turn:
            turn.result()


def print_report(trials, options):
    print(
        f"Simulated: {options.bandwidth / 1e9:g} GB/s and {options.compute / 1e12:g} T",
        f"multiply-adds/s on each node; guesses right by {options.hit_rates};",
        f"medians of {options.rounds} turns.",
    )
    for name in options.tests:
        test = TESTS[name]
        against = "without drafts" if test.baseline != name else ""
        print(f"{test.title} (simulated), against one node {against}".rstrip())
        for nodes in options.nodes:
            print(trials[name, nodes].describe(trials.get((test.baseline, 1))))
    workers = [worker for trial in trials.values() for worker in trial.plan["workers"][1:]]
    if links := [worker["link"] for worker in workers]:
        trip = statistics.median(link["round_trip_seconds"] for link in links)
        rate = statistics.median(link["bytes_per_second"] for link in links)
        print(f"Links, as measured: {trip * 1e6:.0f} µs round trip, {rate * 8e-9:.2f} Gbit/s.")


def parse_options(arguments):
    def numbers(text):
        return [int(word) for word in text.split(",")]

    cut = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(prog="python -m tests.bench.paced", description=__doc__)
    add = parser.add_argument
    add("--nodes", type=numbers, default=[1, 2, 4, 8], metavar="N,...")
    add("--tests", type=lambda text: text.split(","), default=[*TESTS], metavar=",".join(TESTS))
    add("--rounds", type=int, default=7)
    add("--hit-rates", default="0.85,0.75,0.65", help="of a chain's first guess, its second...")
    add("--bandwidth", type=float, default=Machine.bandwidth, help="in bytes a second")
    add("--compute", type=float, default=Machine.compute, help="in multiply-adds a second")
    add("--loopback", action="store_true", help="with no limit on the links, and no need of root")
    add("--timelines", type=Path, help="keep the devices' busy times in this folder")
    options = parser.parse_args(arguments[:cut], argparse.Namespace(flags=arguments[cut + 1 :]))
    if unknown := set(options.tests) - set(TESTS):
        parser.error(f"there is no test called {', '.join(unknown)}")
    return options


def main(arguments, preset=THE_99B):
    options = parse_options(arguments)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = write_hollow_model(preset, folder / "hollow.gguf")
        trials = {
            (test, nodes): Trial(stack, test, nodes, model, folder, options)
            for test in options.tests
            for nodes in options.nodes
        }
        for _ in range(options.rounds):
            run_round(trials)
        for trial in trials.values():
            trial.finish()
        print_report(trials, options)


if __name__ == "__main__":
    main(sys.argv[1:])
