"""Runs several benchmarks at once, a repetition each in turn, so that noise hits all alike."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import tempfile
import time


def run_json(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


class Contestant(contextlib.AbstractContextManager):
    """A `shoal bench --json`, loaded and idle until it is given a turn."""

    def __init__(self, name, command):
        self.name = name
        self.process = subprocess.Popen(
            [*map(str, command), "--take-turns", "--log-level", "error"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.line = self.process.stdout.readline()

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    @property
    def wants_turn(self):
        return self.line == "ready\n"

    def take_turn(self):
        print(file=self.process.stdin, flush=True)
        self.line = self.process.stdout.readline()

    def report(self):
        text = self.line + self.process.stdout.read()
        if self.process.wait() != 0:
            raise SystemExit(f"the benchmark of {self.name} failed")
        return json.loads(text)


class Rival(contextlib.AbstractContextManager):
    """Another program's benchmark, which is stopped whenever it has printed a result.

    `parse(line)` gives the tokens and the seconds of each timing in a result, and else None.
    """

    def __init__(self, command, parse):
        self.parse = parse
        self.folder = tempfile.TemporaryDirectory()  # for any log that it leaves
        self.process = subprocess.Popen(
            list(map(str, ["stdbuf", "-oL", *command])),
            cwd=self.folder.name,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
        # The program starts its next timing as soon as it has printed one, so a signal from here
        # would come too late. The pipe itself stops it, within each write.
        pipe = self.process.stdout
        fcntl.fcntl(pipe, fcntl.F_SETOWN, self.process.pid)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGSTOP)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        self.lines = self.lines_printed()

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self.folder.cleanup()

    def lines_printed(self):
        """The program runs only while a line is awaited."""
        begun = b""
        while self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            *lines, begun = (begun + (self.process.stdout.read() or b"")).split(b"\n")
            yield from (line.decode(errors="replace") + "\n" for line in lines)

    def take_turn(self):
        """Tokens a second for each timing; None if the last stop fell inside one, as it may where
        another thread does the printing."""
        start = time.monotonic()
        said = []
        for line in self.lines:
            if timings := self.parse(line):
                sound = sum(seconds for _, seconds in timings) <= time.monotonic() - start
                return [tokens / seconds if sound else None for tokens, seconds in timings]
            said.append(line)
        raise SystemExit("".join(said[-20:]) + f"{self.process.args[2]} ended early")


def compete(commands):
    """Each one's report, by name. All must have the same tests and repetitions."""
    with contextlib.ExitStack() as stack:
        field = [stack.enter_context(Contestant(*entry)) for entry in commands.items()]
        reports = {}
        while field[0].wants_turn:
            for contestant in field:
                contestant.take_turn()
                # It frees gigabytes as it ends, which must not disturb the next turn.
                if not contestant.wants_turn:
                    reports[contestant.name] = contestant.report()
        return reports
