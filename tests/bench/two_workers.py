"""Clusters of one-thread workers, each pinned to a core, against the first one named.

python -m tests.bench.two_workers MODEL.gguf one layers tensor tensor-tls -- -p 0 -n 16 -r 30

setups.py lists the set-ups. The flags after `--` go to `shoal bench`.
"""

import argparse
import contextlib
import os
import statistics
import sys

from tests.bench.setups import SETUPS, start_workers
from tests.bench.turns import compete
from tests.e2e.harness import PROGRAM


def bench_command(stack, setup, model):
    workers = start_workers(stack, setup, model)
    bench = [PROGRAM, "bench", "-m", model, "-c", 8192, "--json"]
    return [*workers.host.prefix, *bench, *workers.flags]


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
