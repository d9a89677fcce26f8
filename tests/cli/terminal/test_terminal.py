"""`shoal chat` and `shoal status --watch`, as a person at a terminal meets them."""

import json
import signal
import socket
import stat
import time

import pytest

from tests.e2e.harness import PATIENCE
from tests.e2e.talker import ANSWER, REFRAIN, THOUGHT, talker_path

from .terminal import CTRL_A, CTRL_C, CTRL_D, LEFT, UP, Terminal


@pytest.fixture(scope="module")
def talker(module_shoal):
    return talker_path(module_shoal.folder)


@pytest.fixture(scope="module")
def server(module_shoal, talker):
    return module_shoal.serve("-m", talker)


def history_file(shoal):
    return shoal.folder / ".local/state/shoal/chat-history"


def prompt_tokens(chat, keys):
    """Asks a question, and counts the tokens that went with it."""
    asked = chat.text.count("prompt:")
    chat.press(keys + "\r")
    earlier = f"(?:prompt:.*){{{asked}}}"
    counts = chat.wait_for_prompt(earlier + r"prompt: (\d+) at [\d.]+/s(?:, (\d+) cached)?")
    return sum(map(int, counts.groups(0)))


def test_ctrl_c_stops_the_reply_but_neither_the_chat_nor_its_workers(shoal, talker):
    with Terminal(shoal, "chat", "-m", talker, "--local-workers", 2, "--split", "layers") as chat:
        chat.wait_for_prompt("talker is listening")
        chat.press("Sing forever\r")
        chat.wait_for(REFRAIN * 3)
        chat.press(CTRL_C)
        chat.wait_for_prompt("\nstopped")
        chat.press(CTRL_C)
        chat.wait_for_prompt("Ctrl-D or /exit leaves")
        chat.press(f"Half a li{CTRL_C}Hi\r")
        chat.wait_for_prompt(rf"\n> Hi\n{THOUGHT}\n\n{ANSWER}\n6 tokens at [\d.]+/s")
        chat.press(CTRL_D)
        assert chat.exit_status() == 0
        assert b"warn" not in chat.output


def test_lines_are_edited_and_come_back_in_the_next_chat(shoal, server):
    with Terminal(shoal, "chat", "--url", server.url) as chat:
        chat.wait_for_prompt()
        chat.press(f"ø ad{LEFT}n{CTRL_A}Bl\r")
        chat.wait_for_prompt(f"> Blø and\n.*{ANSWER}")
    assert history_file(shoal).read_text().startswith("_HiStOrY_V2_\n")
    assert stat.S_IMODE(history_file(shoal).stat().st_mode) == 0o600

    with Terminal(shoal, "chat", "--url", server.url) as chat:
        chat.wait_for_prompt()
        chat.press(UP)
        chat.wait_for("\n> Blø and$")


def test_a_history_that_is_unknown_or_unwanted_is_left_alone(shoal, server):
    history_file(shoal).parent.mkdir(parents=True)
    for text, flags in ("_HiStOrY_V3_\nold\n", []), ("_HiStOrY_V2_\nold\n", ["--no-history"]):
        history_file(shoal).write_text(text)
        with Terminal(shoal, "chat", "--url", server.url, *flags) as chat:
            chat.wait_for_prompt()
            chat.press("/exit\r")
            assert chat.exit_status() == 0
            assert ("not in a known format" in chat.text) == (not flags)
        assert history_file(shoal).read_text() == text


def test_commands_and_pastes(shoal, server):
    with Terminal(shoal, "chat", "--url", server.url) as chat:
        chat.wait_for_prompt()
        alone = prompt_tokens(chat, "1")
        assert prompt_tokens(chat, "/retry") == alone
        assert prompt_tokens(chat, "1") > alone
        chat.press("/clear\r")
        chat.wait_for_prompt("a new conversation")
        # Each digit and each newline is a token.
        assert prompt_tokens(chat, "\x1b[200~1\r2\x1b[201~\x1b\r3") == alone + 4
        chat.press("/thinc off\r")
        chat.wait_for_prompt(r"did you mean /think\?")
        chat.press("/think off\r")
        chat.wait_for_prompt("Thinking is off")
        chat.press("Hi\r")
        chat.wait_for_prompt("> Hi\nNo thought.")


def test_a_reply_cannot_command_the_terminal(shoal, server):
    with Terminal(shoal, "chat", "--url", server.url, "-p", "Some escapes") as chat:
        assert chat.exit_status() == 0
        assert chat.output.decode() == "␛]0;title␇␛[2Jplain\r\n"


def test_a_chat_outlasts_its_server(shoal, talker):
    server = shoal.serve("-m", talker, "-c", 256, "--api-key", "red")
    assert "--api-key" in shoal.run("chat", "--url", server.url, "-p", "Hi").stderr
    with Terminal(shoal, "chat", "--url", server.url, "--api-key", "red") as chat:
        chat.wait_for_prompt()
        chat.press("1" * 300 + "\r")
        chat.wait_for_prompt("too long.*/clear")

        alone = prompt_tokens(chat, "1")
        chat.press(f"/system {'1' * 300}\r")
        chat.wait_for_prompt("message is set")
        chat.press("/retry\r")
        chat.wait_for_prompt("/retry.*too long")
        chat.press("/system\r")
        chat.wait_for_prompt("no system message")
        assert prompt_tokens(chat, "1") > alone, "a failed /retry keeps the earlier answer"

        server.stop()
        chat.press("Hi\r")
        chat.wait_for_prompt("no answer from")


def test_one_answer_for_a_script(shoal, server):
    result = shoal.run("chat", "--url", server.url, "-p", "Hi", "-c", 64)
    assert (result.returncode, result.stdout) == (0, f"{ANSWER}\n")
    assert THOUGHT in result.stderr and "--ctx-size has no effect" in result.stderr
    assert "\x1b" not in result.stderr
    result = shoal.run("chat", "--url", server.url, "-p", "forever", "-n", 2)
    assert result.stdout == f"Tra{REFRAIN}\n" and "cut the reply short" in result.stderr


def test_watching_shows_work_a_lost_worker_and_a_lost_server(shoal, talker):
    workers = [shoal.worker(), shoal.worker()]
    addresses = ",".join(worker.address for worker in workers)
    server = shoal.serve("-m", talker, "--workers", addresses, "--split", "layers", "-c", 256)
    with Terminal(shoal, "status", "--url", server.url, "--watch") as watch:
        watch.wait_for(f"{workers[0].address} +ready.*\n{workers[1].address} +ready")
        server.post("/v1/completions", {"prompt": "Hi"})
        watch.wait_for(r"generates [1-9][\d.]+ tokens/s")
        workers[1].stop(signal.SIGKILL)
        watch.wait_for(f"{workers[1].address} +lost")
        assert watch.text.count("WORKER") == 1
        server.stop()
        watch.wait_for("no answer from")
        watch.press(CTRL_C)
        assert watch.exit_status() == 0
        assert watch.output.endswith(b"\x1b[?1049l")


def test_an_impatient_person_gets_the_screen_back_from_a_silent_server(shoal):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE)
        url = f"127.0.0.1:{silent.getsockname()[1]}"
        with Terminal(shoal, "status", "--url", url, "--watch") as watch, silent.accept()[0]:
            for _ in range(2):
                watch.press(CTRL_C)
                time.sleep(0.05)
            assert watch.exit_status() == 0
            assert b"\x1b[?1049l" in watch.output and b"no answer" not in watch.output


def test_watching_off_a_terminal_gives_plain_lines(shoal, server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for port, field in (server.port, "workers"), (deaf.getsockname()[1], "error"):
            watch = shoal.start("status", "--url", f"127.0.0.1:{port}", "--watch", "--json")
            assert field in json.loads(watch.wait_for_log(".*\n")[0])
            assert watch.stop(signal.SIGINT) == 0
