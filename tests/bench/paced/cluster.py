"""Paced workers, and the record of when their devices were busy."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.harness import PROGRAM

WORKER = PROGRAM.parent / "tests/bench/paced/paced_worker"


@dataclass(frozen=True)
class Machine:
    """By default a Strix Halo. docs/performance.md says where the figures come from."""

    memory: str = "120G"
    bandwidth: float = 176e9
    compute: float = 6e12


class PacedWorker:
    """A running worker, which `stack` stops. Its coordinator needs the same `cache_home`."""

    def __init__(self, stack, host, model, machine, hit_rates, timeline, cache_home):
        self.timeline = Path(timeline)
        command = [*host.prefix, "env", f"XDG_CACHE_HOME={cache_home}", WORKER, "--model", model]
        command += ["--listen", f"{host.address}:0", "--insecure", "--log-level", "error"]
        command += ["--memory", machine.memory, "--bandwidth", machine.bandwidth]
        command += ["--compute", machine.compute, "--hit-rates", hit_rates, "--timeline", timeline]
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.terminate)
        if not (line := process.stdout.readline()):
            raise SystemExit("a paced worker did not start")
        self.address = line.split()[-1]

    def stretches(self):
        """The start and the end of each, by `time.monotonic`, and the rows of its step."""
        lines = (map(int, line.split()) for line in self.timeline.read_text().splitlines())
        return [(start / 1e9, end / 1e9, rows) for start, end, rows in lines]

    def busy_seconds(self, start, end):
        return sum(max(0, min(to, end) - max(since, start)) for since, to, _ in self.stretches())
