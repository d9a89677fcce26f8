"""Clusters of one-thread workers, each pinned to a core, against the first one named.

python -m tests.bench.two_workers MODEL.gguf one layers tensor tensor-tls -- -p 0 -n 16 -r 30

A set-up is `one` worker, one with two `threads`, or a split over two. A split may end in `-tls`,
`-unequal`, `-gigabit` or `-5ms`; the last two make network namespaces, so they need root. The
flags after `--` go to `shoal bench`.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.network import LOOPBACK, distant_pair, gigabit_pair
from tests.bench.turns import compete
from tests.e2e.harness import PROGRAM

ALONE = {"one": "0", "threads": "0,1"}  # the cores of a single worker
NETWORKS = {"gigabit": gigabit_pair, "5ms": functools.partial(distant_pair, 0.005)}
SPLITS = ("layers", "experts", "tensor", "auto")
LINKS = ("", "-tls", "-unequal", *(f"-{name}" for name in NETWORKS))
SETUPS = [*ALONE, *(split + link for split in SPLITS for link in LINKS)]


def start_worker(stack, cores, *flags, host=LOOPBACK):
    command = [*host.prefix, "taskset", "-c", cores, PROGRAM, "worker", "--device", "cpu", *flags]
    command += ["--listen", f"{host.address}:0", "--log-level", "error"]
    command += ["--cache-dir", stack.enter_context(tempfile.TemporaryDirectory())]
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process.stdout.readline().split()[-1]


def second_best_instruction_set():
    return "avx2" if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else "portable"


def tls_flags(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "certs"
    subprocess.run([PROGRAM, "certs", "--out", folder], check=True, capture_output=True)
    return ["--tls-dir", folder]


def start_pair(stack, link, model, bench):
    """Their addresses, and `bench` as it must be run to reach them."""
    if link in NETWORKS:
        hosts = stack.enter_context(NETWORKS[link]())
        flags = ["--insecure", "--model-dir", os.path.dirname(os.path.abspath(model))]
        workers = [start_worker(stack, core, *flags, host=hosts[core]) for core in (0, 1)]
        return workers, [*hosts[0].prefix, *bench]
    if link == "unequal":
        slower = ["--instruction-set", second_best_instruction_set()]
        return [start_worker(stack, 0), start_worker(stack, 1, *slower)], bench
    security = tls_flags(stack) if link == "tls" else []
    return [start_worker(stack, core, *security) for core in (0, 1)], [*bench, *security]


def bench_command(stack, setup, model):
    split, _, link = setup.partition("-")
    bench = [PROGRAM, "bench", "-m", model, "-c", 8192, "--json"]
    if split in ALONE:
        return [*bench, "--workers", start_worker(stack, ALONE[split])]
    workers, command = start_pair(stack, link, model, bench)
    return [*command, "--workers", ",".join(workers), "--split", split]


def print_comparison(reports, file_bytes):
    first = next(iter(reports))
    for index, baseline in enumerate(reports[first]["tests"]):
        print(baseline["name"])
        for name, report in reports.items():
            test = report["tests"][index]
            ratios = [ours / base for ours, base in zip(test["samples"], baseline["samples"])]
            error = test["predicted_tokens_per_second"] / test["tokens_per_second"] - 1
            low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
            print(
                f"  {name:14} {test['tokens_per_second']:6.1f} tokens/s, predicted {error:+4.0%};"
                f" {middle:.3f}x {first} (quartiles {low:.2f} to {high:.2f})"
            )
    for name, report in reports.items():
        for worker in report["plan"]["workers"]:
            speed = worker["speed"]
            print(
                f"{name}: split by {report['plan']['split']},"
                f" layers {worker['first_layer']} to {worker['end_layer']},"
                f" peak memory {worker['peak_resident_bytes'] / file_bytes:.0%} of the file;"
                f" measured {speed['decode_bytes_per_second'] / 1e9:.1f} GB/s"
                f" of {speed['peak_bytes_per_second'] / 1e9:.1f},"
                f" {speed['prefill_multiply_adds_per_second'] / 1e9:.0f} G multiply-adds/s,"
                f" {worker['link']['round_trip_seconds'] * 1e6:.0f} µs away"
            )


def main():
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("setups", nargs="+", choices=SETUPS, metavar="SETUP")
    args = parser.parse_args(sys.argv[1:cut])
    with contextlib.ExitStack() as stack:
        commands = {
            setup: bench_command(stack, setup, args.model) + sys.argv[cut + 1 :]
            for setup in args.setups
        }
        print_comparison(compete(commands), os.path.getsize(args.model))


if __name__ == "__main__":
    main()
