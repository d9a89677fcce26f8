"""What `shoal chat -p` makes of its standard input."""

import os
import select
import shlex
import socket
import subprocess

import pytest

from tests.e2e.harness import PATIENCE
from tests.e2e.recorder import recording
from tests.models import model_path

TEXT, PROMPT = "The word is zebra.", "Which word?"


@pytest.fixture
def gateway():
    with recording() as server:
        yield server


def questions(gateway):
    return [request["messages"][-1]["content"] for request in gateway.requests]


@pytest.fixture
def start(shoal, gateway):
    """Starts a shell's line, in which CHAT stands for the command."""
    chat = shlex.join([str(shoal.program), "chat", "--url", gateway.url, "-p", PROMPT])

    def start(line, stdin=subprocess.DEVNULL):
        return subprocess.Popen(
            ["sh", "-c", line.replace("CHAT", chat)],
            env=shoal.environment(None),
            cwd=shoal.folder,
            stdin=stdin,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    """Its status and its log."""
    log = process.communicate(timeout=PATIENCE)[1]
    return process.returncode, log


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (f"echo {TEXT} | CHAT", TEXT),
        (f"printf '{TEXT}' | CHAT -st", TEXT),
        (f"echo {TEXT} > notes; CHAT < notes", TEXT),
        ("CHAT <<END\n  one\n\n/exit\nEND", "  one\n\n/exit"),
        (rf"printf '\357\273\277{TEXT}\r\n' | CHAT", TEXT),
        (r"printf 'caf\351 au lait' | CHAT", "caf\ufffd au lait"),
        ("seq 50000 | CHAT", "\n".join(map(str, range(1, 50001)))),
    ],
    ids=["pipe", "no line end", "file", "lines", "Notepad", "Latin-1", "long"],
)
def test_it_is_part_of_the_question(start, gateway, line, text):
    assert finish(start(line)) == (0, "")
    assert questions(gateway) == [f"{text}\n\n{PROMPT}"]


@pytest.mark.parametrize(
    "line",
    [
        "CHAT </dev/null",
        "CHAT <&-",
        "echo | CHAT",
        "echo secret | CHAT --api-key-file /dev/stdin",
        "echo secret > key; CHAT --api-key-file /dev/stdin < key",
    ],
)
def test_nothing_is_added(start, gateway, line):
    assert finish(start(line)) == (0, "")
    assert questions(gateway) == [PROMPT]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("yes | CHAT", "more than the 32 MiB"),
        (r"printf 'a\0b' | CHAT", "not text"),
        (r"printf '\377\376a\0' | CHAT", "UTF-16"),
    ],
)
def test_what_is_no_question_is_refused(start, gateway, line, cause):
    status, log = finish(start(line))
    assert status == 1 and cause in log and gateway.requests == []


def test_a_silent_pipeline_is_waited_for_but_not_a_silent_launcher(start, gateway):
    """All at once, since each takes the few seconds of the program's patience."""
    (idle_end, idle_writer), (slow_end, slow_writer) = os.pipe(), os.pipe()
    near, far = socket.socketpair()
    with near, far, open(idle_end) as idle, open(idle_writer, "w"), open(slow_end) as slow:
        # The second runs under a shell of its own, as it would in a script.
        launched = [start("exec CHAT", idle), start("CHAT; exit $?", idle), start("CHAT", far)]
        with open(slow_writer, "w") as writer:
            pipeline = start("cat | CHAT", slow)
            assert select.select([pipeline.stderr], [], [], PATIENCE)[0]
            assert "waiting for standard input" in pipeline.stderr.readline()
            for status, log in map(finish, launched):
                assert status == 0 and "asking without standard input" in log
            writer.write(TEXT)
        assert finish(pipeline)[0] == 0
    assert questions(gateway) == [PROMPT, PROMPT, PROMPT, f"{TEXT}\n\n{PROMPT}"]


def test_a_model_of_its_own_gets_it_too(shoal):
    flags = ("chat", "-m", model_path("tiny-qwen3"), "-t", 1, "-c", 128, "-n", 1, "-p", "Hi")
    assert shoal.run(*flags).returncode == 0
    assert "prompt is too long" in shoal.run(*flags, stdin=TEXT * 50).stderr


def test_a_single_turn_with_no_prompt_takes_all_the_lines(shoal, gateway):
    assert shoal.run("chat", "--url", gateway.url, "-st", stdin="a\nb\n").returncode == 0
    assert questions(gateway) == ["a\nb"]
