"""Runs the program on a pseudo-terminal, and keeps the screen that a person would see."""

import re
import time

import pexpect
import pyte

from tests.e2e.harness import PATIENCE

ROWS, COLUMNS = 40, 110
UP, LEFT, CTRL_A, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x01", "\x03", "\x04"


class Terminal:
    def __init__(self, shoal, *arguments):
        own = {"HOME": str(shoal.folder), "XDG_STATE_HOME": "", "SHOAL_THREADS": "1"}
        self.child = pexpect.spawn(
            str(shoal.program),
            [str(word) for word in arguments],
            env=shoal.environment({**own, "TERM": "xterm", "NO_COLOR": ""}),
            dimensions=(ROWS, COLUMNS),
        )
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def press(self, keys):
        self.child.send(keys)

    def wait_for(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern, self.text)):
            assert time.monotonic() < deadline and self._read(), f"no {pattern!r} in:\n{self.text}"
        return match

    def wait_for_prompt(self, after=""):
        """Keys that came any sooner would be the terminal's to edit, not the program's."""
        match = self.wait_for(f"(?s){after}.*\n>$")
        assert self.child.waitnoecho(PATIENCE)
        return match

    def exit_status(self):
        self.child.expect(pexpect.EOF, timeout=PATIENCE)
        self.output += self.child.before
        return self.child.wait()

    def _read(self):
        """Whether there may be more."""
        try:
            piece = self.child.read_nonblocking(1 << 16, timeout=0.1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.output += piece
        self.stream.feed(piece)
        return True
