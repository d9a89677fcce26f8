"""Ten minutes of 32 clients, some of whom leave early, with a fault every 30 s.

python -m tests.e2e.soak [--minutes 10]

The clients come in waves. In turn, a worker is killed; two reboot, without which the model does not
fit; and one flaps. Every answer must equal an undisturbed server's, and the memory and descriptors
of the coordinator, and of the one worker that is never killed, must stay level.
"""

import argparse
import itertools
import json
import random
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.models import model_path

from .disruption import EXACT, Fleet, Stream, scratch_shoal
from .harness import wait_for

CLIENTS = 32
LEAVERS = 0.15
SPARED = 1
VICTIMS = (0, 2)
BACKOFF = 0.5
NO_SNAPSHOTS = ("--ctx-checkpoints", 0)
MORE_MEMORY = 1.10


def random_request(dice):
    return {
        "prompt": [dice.randrange(300, 900) for _ in range(dice.randint(1, 24))],
        "max_tokens": dice.randint(4, 20),
        "temperature": dice.choice([0, 1]),
        "seed": dice.randrange(1000),
    }


class Soak:
    def __init__(self, shoal, seed):
        self.dice = random.Random(seed)
        model = (
            "-m",
            model_path("tiny-qwen35moe"),
            *EXACT,
            "-c",
            2048,
            "-np",
            CLIENTS // 2,
            "-ub",
            64,
        )
        undisturbed = shoal.serve(*model)
        requests = [random_request(self.dice) for _ in range(2 * CLIENTS)]
        self.cases = [(request, Stream(undisturbed, request).text()) for request in requests]
        undisturbed.stop()
        # One worker alone cannot hold the model, however much else gives way.
        least = shoal.run("plan", *model, "-c", 256, "-np", 1, "-ub", 64, "--json", *NO_SNAPSHOTS)
        whole = json.loads(least.stdout)["workers"][0]["planned_bytes"]
        memory = whole["total"] - whole["weights"] // 20
        flags = ("--split", "layers", "--heartbeat-timeout", 5, "--fault-backoff", BACKOFF)
        self.fleet = Fleet(shoal, 3, *model, *flags, worker_flags=lambda _: ("--memory", memory))
        self.counts = Counter()

    def ask(self, clients):
        asked = []
        for request, expected in self.dice.choices(self.cases, k=clients):
            most = self.dice.randint(0, 3) if self.dice.random() < LEAVERS else None
            asked.append((Stream(self.fleet.server, request, most), most, expected))
        return asked

    def check(self, asked):
        for stream, most, expected in asked:
            text = stream.text()
            assert text == (expected if most is None else expected[: len(text)]), (text, expected)
            self.counts["whole answers" if most is None else "disconnects"] += 1

    def wave(self):
        self.check(self.ask(CLIENTS))

    def wave_with_a_fault(self):
        """Some clients come in the middle of it."""
        faults = (self.kill, self.reboot, self.kill, self.flap)
        fault = faults[self.counts["faults"] % len(faults)]
        asked = self.ask(CLIENTS - 8)
        time.sleep(self.dice.uniform(0.02, 0.1))
        self.counts["requests open at a fault"] += self.fleet.server.live_requests()
        self.counts.update(["faults", f"{fault.__name__}s"])
        with fault():
            asked += self.ask(8)
        self.check(asked)
        self.fleet.wait_until_whole()

    @contextmanager
    def kill(self):
        """Every other time, the worker outstays its grace."""
        victim = self.dice.choice(VICTIMS)
        self.fleet.signal(victim, signal.SIGKILL)
        yield
        time.sleep(2 * (self.counts["kills"] % 2))
        self.fleet.revive(victim)

    @contextmanager
    def reboot(self):
        """One is shut down, and the other loses its power."""
        orderly, sudden = self.dice.sample(VICTIMS, 2)
        self.fleet.signal(sudden, signal.SIGKILL)
        self.fleet.workers[orderly].stop()
        wait_for(lambda: self.fleet.server.get("/health").status == 503, "no plan to fit")
        yield
        for victim in VICTIMS:
            time.sleep(self.dice.uniform(2, 6))
            self.fleet.revive(victim)

    @contextmanager
    def flap(self):
        victim = self.dice.choice(VICTIMS)
        self.fleet.signal(victim, signal.SIGKILL)
        yield
        for _ in range(5):
            self.fleet.revive(victim)
            time.sleep(self.dice.uniform(0.2, 2))
            self.fleet.signal(victim, signal.SIGKILL)
        self.fleet.revive(victim)

    def levels(self):
        """The resident KiB and the descriptors of the processes that last, at rest."""
        server = self.fleet.server
        wait_for(lambda: server.live_requests() == 0, "the requests to end")
        assert server.cluster()["used_context_tokens"] == 0
        time.sleep(1)
        found = {}
        for name, process in ("coordinator", server), ("worker", self.fleet.workers[SPARED]):
            folder = Path(f"/proc/{process.pid}")
            memory = int((folder / "status").read_text().split("VmRSS:")[1].split()[0])
            found[f"{name} KiB"] = memory
            found[f"{name} descriptors"] = len(list((folder / "fd").iterdir()))
        return found

    def run(self, seconds, fault_every, wave_every):
        """The levels after each fault."""
        began, history = time.monotonic(), []
        for number in itertools.count(1):
            if (now := time.monotonic() - began) >= seconds:
                return history
            if now < (self.counts["faults"] + 0.5) * fault_every:
                self.wave()
            else:
                self.wave_with_a_fault()
                history.append(self.levels())
                print(f"{now:4.0f} s: {history[-1]}", flush=True)
            time.sleep(max(0, began + number * wave_every - time.monotonic()))


def check_level(history):
    """Memory by its mean, since it swings by megabytes with a worker's share and the heap, and
    descriptors by their least, since a connection may be about to close."""
    quarter = len(history) // 4
    assert quarter > 0, "too few faults to tell a trend"
    for name in history[0]:
        level = statistics.fmean if name.endswith("KiB") else min
        early, late = (
            level(levels[name] for levels in part)
            for part in (history[quarter : 2 * quarter], history[-quarter:])
        )
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        assert late <= early * (MORE_MEMORY if name.endswith("KiB") else 1), f"{name} grew"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--fault-every", type=float, default=30, metavar="SECONDS")
    parser.add_argument(
        "--wave-every", type=float, default=5, metavar="SECONDS", help="0 for no rest"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with scratch_shoal() as shoal:
        soak = Soak(shoal, options.seed)
        try:
            history = soak.run(60 * options.minutes, options.fault_every, options.wave_every)
        except AssertionError:
            print(soak.fleet.server.log[-8000:], file=sys.stderr)
            raise
        cluster = soak.fleet.server.cluster()
    print(dict(soak.counts), f"{cluster['recoveries']} recoveries in {cluster['epoch']} epochs")
    check_level(history)


if __name__ == "__main__":
    main()
