"""For tests, the soak and benchmarks that take workers away: a cluster to disturb, and streams."""

import json
import signal
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from .harness import PATIENCE, Shoal, wait_for

EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32")


@contextmanager
def scratch_shoal():
    """For use outside a fixture. Kills what it started."""
    with tempfile.TemporaryDirectory() as folder:
        shoal = Shoal(Path(folder))
        try:
            yield shoal
        finally:
            for process in shoal.processes:
                process.stop(signal.SIGKILL)


@contextmanager
def throttled(process, fraction, period=0.2):
    """Lets it run for only that part of the time."""
    done = threading.Event()

    def throttle():
        while not done.wait(period * fraction):
            process.popen.send_signal(signal.SIGSTOP)
            done.wait(period * (1 - fraction))
            process.popen.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Stream:
    """A streamed completion, read on a thread of its own. The client leaves after `most` pieces."""

    def __init__(self, server, request, most=None, patience=PATIENCE, on_piece=lambda count: None):
        self._patience = patience
        self._on_piece = on_piece
        self.pieces = []
        self.times = []  # of each piece
        self.finish_reason = self.error = None
        self._thread = threading.Thread(
            target=self._read, args=(server, request, most), daemon=True
        )
        self._thread.start()

    def _read(self, server, request, most):
        body = json.dumps({**request, "ignore_eos": True, "stream": True})
        try:
            with closing(server.connect(self._patience)) as connection:
                connection.request("POST", "/v1/completions", body)
                with connection.getresponse() as response:
                    assert response.status == 200, response.read()
                    for line in response:
                        if line.startswith(b"data: {"):
                            self._take(json.loads(line.removeprefix(b"data: ")))
                        if len(self.pieces) == most:
                            return
            assert self.finish_reason, "the stream broke off"
        except Exception as error:
            self.error = repr(error)

    def _take(self, event):
        assert "error" not in event, event
        for choice in event["choices"]:
            self.finish_reason = choice["finish_reason"]
            if choice["text"]:
                self.times.append(time.monotonic())
                self._on_piece(len(self.pieces) + 1)
                self.pieces.append(choice["text"])

    def wait(self):
        self._thread.join(self._patience)
        assert not self._thread.is_alive(), "the stream hangs"
        return self

    def text(self):
        """All of it, once it has ended well."""
        assert self.wait().error is None, self.error
        return "".join(self.pieces)


class Fleet:
    """A server whose workers can be killed or frozen, and brought back at the same address."""

    def __init__(self, shoal, count, *flags, worker_flags=lambda index: ()):
        self.shoal = shoal
        self.worker_flags = worker_flags
        self.workers = [shoal.worker(*worker_flags(index)) for index in range(count)]
        self.addresses = [worker.address for worker in self.workers]
        self.server = shoal.serve(*flags, "--workers", ",".join(self.addresses))

    def states(self):
        return [worker["state"] for worker in self.server.cluster()["workers"]]

    def signal(self, index, how):
        self.workers[index].popen.send_signal(how)
        if how == signal.SIGKILL:
            self.workers[index].popen.wait()

    def revive(self, index):
        if self.workers[index].popen.poll() is None:
            self.signal(index, signal.SIGCONT)
        else:
            flags = ("--listen", self.addresses[index], *self.worker_flags(index))
            self.workers[index] = self.shoal.worker(*flags)

    def is_whole(self):
        return set(self.states()) == {"ready"}

    def wait_until_whole(self):
        wait_for(self.is_whole, "every worker to hold a share")
