"""Addresses and names that lead to this machine: past a proxy, and as a place to listen."""

import re
import subprocess

import pytest

from tests.e2e.recorder import recording
from tests.models import model_path

MODEL = "tiny-qwen3"
HOSTS = "127.0.0.1 localhost near\n127.0.1.1 box.example.org box\n"


@pytest.fixture(scope="module")
def with_hosts(module_shoal):
    """Runs a command with the /etc/hosts that Debian writes for a machine named box."""
    file = module_shoal.folder / "hosts"
    file.write_text(HOSTS)
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(file)]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"cannot make a mount namespace here: {trial.stderr.strip()}")
    return prefix


@pytest.fixture(scope="module")
def server(module_shoal):
    return module_shoal.serve("-m", model_path(MODEL), "-c", 256)


@pytest.fixture
def proxy():
    with recording() as proxy:
        yield proxy


def through(proxy, variable="http_proxy"):
    return {variable: proxy.url, "no_proxy": "", "NO_PROXY": ""}


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize(
    "start",
    [
        "http://0.0.0.0",
        "0.0.0.0",
        "http://0",
        "http://127.1",
        "HTTP://LOCALHOST",
        "http://me@127.0.0.1",
        "http://shoal.localhost",
    ],
)
def test_a_client_goes_straight_to_its_own_machine(shoal, server, proxy, start, variable):
    for command in ["status"], ["chat", "-p", "Hi", "-n", 1]:
        result = shoal.run(
            *command, "--url", f"{start}:{server.port}", env=through(proxy, variable)
        )
        assert result.returncode == 0, result.stderr
    assert proxy.requests == []


@pytest.mark.parametrize("start", ["http://[::]", "http://[::ffff:127.0.0.1]", "https://0.0.0.0"])
def test_even_where_the_server_does_not_answer_so(shoal, server, proxy, start):
    env = through(proxy) | through(proxy, "https_proxy")
    assert "proxy" not in shoal.run("status", "--url", f"{start}:{server.port}", env=env).stderr
    assert proxy.requests == []


def test_and_by_a_name_of_that_machine(shoal, server, proxy, with_hosts):
    url = f"http://near:{server.port}"
    assert shoal.run("status", "--url", url, env=through(proxy), prefix=with_hosts).returncode == 0
    assert proxy.requests == []


def test_another_machine_is_asked_through_the_proxy_which_a_failure_names(shoal, proxy):
    result = shoal.run("status", "--url", "http://192.0.2.1:8080", env=through(proxy))
    assert proxy.requests == ["http://192.0.2.1:8080/cluster"]
    assert "502" in result.stderr and "http_proxy is set" in result.stderr


def warned_of(log):
    return re.findall(r"(--\S+): on this machine box\S* is 127\.0\.1\.1, a loopback address", log)


@pytest.mark.parametrize("flags", [[], ["--insecure"]])
def test_a_worker_says_that_its_name_is_loopback(shoal, with_hosts, flags):
    names = ("--listen", "box:0", "--metrics-listen", "box.example.org:0")
    worker = shoal.worker(*names, *flags, prefix=with_hosts)
    assert warned_of(worker.log) == ["--listen", "--metrics-listen"]
    assert worker.address.startswith("127.0.1.1:")
    shoal.serve("-m", model_path(MODEL), "-c", 64, "--workers", worker.address)


def test_so_does_a_server(shoal, with_hosts):
    flags = ("--host", "box.example.org", "--cluster-listen", "box:0", "--local-workers", 1)
    server = shoal.serve("-m", model_path(MODEL), "-c", 64, *flags, prefix=with_hosts)
    assert warned_of(server.log) == ["--host", "--cluster-listen"]
    assert "anyone who can reach" not in server.log
    url = f"http://box.example.org:{server.port}"
    assert shoal.run("status", "--url", url, prefix=with_hosts).returncode == 0

    # It is guarded against DNS rebinding, as any server on loopback is.
    connection = server.connect()
    connection.host = "127.0.1.1"
    connection.request("GET", "/cluster", headers={"Host": "stranger.example.org"})
    assert connection.getresponse().status == 403
    connection.close()


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_loopback_by_its_own_name_needs_no_warning(shoal, host):
    assert "loopback" not in shoal.worker("--listen", f"{host}:0").log


def test_a_worker_on_loopback_that_joins_another_machine_is_warned(shoal, with_hosts):
    # In a network of its own, where that machine does not exist.
    script = 'ip link set lo up && exec "$@"'
    alone = [*with_hosts, "unshare", "--net", "sh", "-c", script, "sh"]
    for coordinator, warned in ("192.0.2.1:50051", True), ("box:50051", False):
        worker = shoal.worker("--join", coordinator, prefix=alone)
        assert ("a coordinator on another machine cannot reach" in worker.log) == warned
