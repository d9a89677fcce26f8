"""What a supervisor sees: the worker's probes, and the notices to systemd."""

import http.client
import socket

import pytest

from tests.e2e.harness import PATIENCE
from tests.models import model_path


@pytest.fixture
def systemd(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "notify"))
        listener.settimeout(PATIENCE)
        yield listener


def notices_until(systemd, words):
    notices = [systemd.recv(4096).decode()]
    while words not in notices[-1]:
        notices.append(systemd.recv(4096).decode())
    return notices


def test_a_worker_with_no_model_passes_its_probes(shoal):
    worker = shoal.worker("--metrics-listen", "127.0.0.1:0")
    address = worker.wait_for_log(r"metrics are at http://(\S+)")[1]

    def ask(method, path):
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        connection.request(method, path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    assert ask("GET", "/live") == ask("GET", "/health") == (200, "ok\n")
    assert "\nshoal_process_cpu_seconds_total " in ask("GET", "/metrics")[1]
    assert (ask("GET", "/v1/models")[0], ask("POST", "/live")[0]) == (404, 405)

    second = shoal.run("worker", "--listen", "127.0.0.1:0", "--metrics-listen", address)
    assert second.returncode == 1 and "cannot listen" in second.stderr


def test_a_worker_tells_systemd_when_it_listens_and_when_it_stops(shoal, systemd):
    worker = shoal.worker(env={"NOTIFY_SOCKET": systemd.getsockname()})
    assert notices_until(systemd, "READY=1") == [f"READY=1\nSTATUS=listening on {worker.address}"]
    worker.stop()
    assert systemd.recv(4096).startswith(b"STOPPING=1\n")


def test_a_coordinator_tells_systemd_what_it_waits_for_and_then_that_it_can_answer(shoal, systemd):
    first = shoal.worker()
    assert first.stop() == 0
    flags = ("-m", model_path("tiny-qwen35moe"), "--workers", first.address)
    server = shoal.serve(*flags, ready=False, env={"NOTIFY_SOCKET": systemd.getsockname()})
    assert "READY" not in "".join(notices_until(systemd, f"waiting for worker {first.address}"))
    shoal.worker("--listen", first.address)
    notices_until(systemd, "READY=1")
    assert server.get("/health").status == 200
