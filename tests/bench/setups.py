"""Clusters of one-thread workers, each pinned to a core, and servers on them.

A set-up is `one` worker, one with two `threads`, or a split over two. A split may end in `-tls`,
`-unequal`, `-gigabit`, `-1ms` or `-5ms`; the last three make network namespaces, so they need root.
"""

import functools
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.bench.network import LOOPBACK, Host, distant_pair, gigabit_pair
from tests.e2e.disruption import scratch_shoal
from tests.e2e.harness import PROGRAM

ALONE = {"one": "0", "threads": "0,1"}  # the cores of a single worker
NETWORKS = {
    "gigabit": gigabit_pair,
    "1ms": functools.partial(distant_pair, 0.001),
    "5ms": functools.partial(distant_pair, 0.005),
}
SPLITS = ("layers", "experts", "tensor", "auto")
LINKS = ("", "-tls", "-unequal", *(f"-{name}" for name in NETWORKS))
SETUPS = [*ALONE, *(split + link for split in SPLITS for link in LINKS)]


@dataclass(frozen=True)
class Workers:
    """How a coordinator reaches them: from which host, and with what flags."""

    host: Host
    flags: list[object]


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


def start_workers(stack, setup, model):
    split, _, link = setup.partition("-")
    if split in ALONE:
        return Workers(LOOPBACK, ["--workers", start_worker(stack, ALONE[split])])
    hosts, security, own_flags = [LOOPBACK] * 2, [], [[], []]
    if link in NETWORKS:
        hosts = stack.enter_context(NETWORKS[link]())
        own_flags = [["--insecure", "--model-dir", os.path.dirname(os.path.abspath(model))]] * 2
    elif link == "unequal":
        own_flags[1] = ["--instruction-set", second_best_instruction_set()]
    elif link == "tls":
        security = tls_flags(stack)
    addresses = [
        start_worker(stack, core, *security, *own_flags[core], host=hosts[core]) for core in (0, 1)
    ]
    return Workers(hosts[0], [*security, "--workers", ",".join(addresses), "--split", split])


class Served:
    """`shoal serve` on a set-up. It is asked with curl, which can enter a network namespace."""

    def __init__(self, stack, setup, model, *flags):
        workers = start_workers(stack, setup, model)
        self.prefix = workers.host.prefix
        shoal = stack.enter_context(scratch_shoal())
        self.server = shoal.serve("-m", model, *workers.flags, *flags, prefix=self.prefix)

    def ask(self, path, body=None):
        command = [*self.prefix, "curl", "--silent", "--noproxy", "*", self.server.url + path]
        command += [] if body is None else ["--json", json.dumps(body)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
